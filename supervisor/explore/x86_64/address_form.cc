#include "supervisor/explore/x86_64/address_form.h"

#include <Zydis/Zydis.h>

#include "enforce/patch/elf_image.h"
#include "enforce/search/x86_64/thread_state.h"
#include "racemem/x86_64/access.h"

namespace samerun {
namespace {

std::uint8_t NumberOf(ZydisRegister reg) {
  const bool general = ZydisRegisterGetClass(reg) == ZYDIS_REGCLASS_GPR64;
  return general ? ZydisRegisterGetId(reg) : AddressForm::kNoRegister;
}

}  // namespace

void DescribeAccess(const MappedModule& mapping, SiteRequest& request) {
  const std::optional<Decoded> decoded =
      Decoded::From(mapping.module->elf().BytesFrom(request.address - mapping.bias));
  // A call or jump stands for what memcpy or its like will touch.
  if (!decoded || decoded->instruction.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE) return;
  if (decoded->instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL) {
    request.tag = std::bit_cast<std::uint32_t>(
        AddressForm{AddressForm::kWrite, AddressForm::kNoRegister, AddressForm::kNoRegister, 0});
    request.detail[0] = kKernelLocation;
    return;
  }
  for (const ZydisDecodedOperand& operand : decoded->operands()) {
    if (!decoded->IsProbed(operand) || operand.mem.segment == ZYDIS_REGISTER_FS) continue;
    const ZydisDecodedOperandMem& memory = operand.mem;
    const bool writes = (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
    const bool relative = memory.base == ZYDIS_REGISTER_RIP;
    request.tag = std::bit_cast<std::uint32_t>(
        AddressForm{writes ? AddressForm::kWrite : AddressForm::kRead, NumberOf(memory.base),
                    NumberOf(memory.index), memory.scale});
    request.detail[0] =
        memory.disp.value + (relative ? request.address + decoded->instruction.length : 0);
    return;
  }
}

}  // namespace samerun
