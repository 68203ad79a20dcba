#include "racemem/x86_64/access.h"

#include <Zydis/Decoder.h>
#include <Zydis/Register.h>

#include <algorithm>

namespace samerun {
namespace {

constexpr int kLargestOperandBits = 512;

// Whether the code may look at the flags before it sets them anew.
bool TestsFlags(std::span<const std::byte> code) {
  constexpr int kLookAhead = 8;
  for (int i = 0; i < kLookAhead; ++i) {
    const auto next = Decoded::From(code);
    if (!next) break;
    const ZydisAccessedFlags* flags = next->instruction.cpu_flags;
    if (flags != nullptr && flags->tested != 0) return true;
    const ZydisInstructionCategory category = next->instruction.meta.category;
    if ((flags != nullptr && (flags->modified & ZYDIS_CPUFLAG_ZF) != 0) ||
        category == ZYDIS_CATEGORY_CALL || category == ZYDIS_CATEGORY_RET) {
      return false;
    }
    if (category == ZYDIS_CATEGORY_UNCOND_BR) break;
    code = code.subspan(next->instruction.length);
  }
  return true;
}

}  // namespace

std::optional<Decoded> Decoded::From(std::span<const std::byte> bytes) {
  static const ZydisDecoder kDecoder = [] {
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return decoder;
  }();
  Decoded decoded;
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&kDecoder, bytes.data(), bytes.size(),
                                           &decoded.instruction, decoded.all_operands.data()))) {
    return std::nullopt;
  }
  return decoded;
}

bool Decoded::repeats() const {
  return (instruction.attributes &
          (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE)) != 0;
}

bool Decoded::Uses(ZydisRegister reg, ZydisOperandActions actions) const {
  return std::ranges::any_of(operands(), [=](const ZydisDecodedOperand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && (operand.actions & actions) != 0 &&
           ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value) == reg;
  });
}

bool Decoded::IsProbed(const ZydisDecodedOperand& operand) const {
  if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY || operand.mem.type != ZYDIS_MEMOP_TYPE_MEM ||
      operand.size == 0 || operand.size > kLargestOperandBits ||
      operand.mem.segment == ZYDIS_REGISTER_GS) {
    return false;
  }
  const ZydisMaskMode mask = instruction.avx.mask.mode;
  if (mask != ZYDIS_MASK_MODE_INVALID && mask != ZYDIS_MASK_MODE_DISABLED) return false;
  switch (instruction.meta.category) {
    case ZYDIS_CATEGORY_STRINGOP:
      return !repeats();
    case ZYDIS_CATEGORY_NOP:
    case ZYDIS_CATEGORY_WIDENOP:
    case ZYDIS_CATEGORY_PREFETCH:
    case ZYDIS_CATEGORY_PREFETCHWT1:
    case ZYDIS_CATEGORY_CLDEMOTE:
    case ZYDIS_CATEGORY_CLFLUSHOPT:
    case ZYDIS_CATEGORY_CLWB:
      return false;
    default:
      break;
  }
  constexpr std::array kUnprobed{ZYDIS_MNEMONIC_CLFLUSH, ZYDIS_MNEMONIC_VMASKMOVPS,
                                 ZYDIS_MNEMONIC_VMASKMOVPD, ZYDIS_MNEMONIC_VPMASKMOVD,
                                 ZYDIS_MNEMONIC_VPMASKMOVQ};
  // Only its own thread knows the header of a thread's block: the stack guard, the pointer to it.
  const bool in_header = operand.mem.segment == ZYDIS_REGISTER_FS &&
                         operand.mem.base == ZYDIS_REGISTER_NONE && operand.mem.disp.value >= 0 &&
                         operand.mem.index == ZYDIS_REGISTER_NONE;
  return operand.visibility != ZYDIS_OPERAND_VISIBILITY_HIDDEN && !in_header &&
         std::ranges::count(kUnprobed, instruction.mnemonic) == 0;
}

AccessProbe::Kind Decoded::KindOf(const ZydisDecodedOperand& operand,
                                  std::span<const std::byte> following) const {
  const ZydisMnemonic mnemonic = instruction.mnemonic;
  if (mnemonic == ZYDIS_MNEMONIC_XCHG) return AccessProbe::kAtomic;
  if ((instruction.attributes & ZYDIS_ATTRIB_HAS_LOCK) == 0) {
    return (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0 ? AccessProbe::kWrite
                                                                    : AccessProbe::kRead;
  }
  constexpr std::array kResultInFlags{ZYDIS_MNEMONIC_ADD, ZYDIS_MNEMONIC_SUB, ZYDIS_MNEMONIC_INC,
                                      ZYDIS_MNEMONIC_DEC, ZYDIS_MNEMONIC_AND, ZYDIS_MNEMONIC_OR,
                                      ZYDIS_MNEMONIC_XOR};
  return std::ranges::count(kResultInFlags, mnemonic) != 0 && !TestsFlags(following)
             ? AccessProbe::kBlindAtomic
             : AccessProbe::kAtomic;
}

}  // namespace samerun
