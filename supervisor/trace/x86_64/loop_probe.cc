#include "supervisor/trace/x86_64/loop_probe.h"

#include <Zydis/Zydis.h>

#include <algorithm>

#include "schedstore/format/hash.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

constexpr std::size_t kLongestLoop = 48;
constexpr std::size_t kLongestPollingLoop = 12;

// One pass, from an instruction back to it.
struct Pass {
  std::vector<std::uint64_t> instructions;
  std::vector<std::uint64_t> loads;
  std::vector<std::uint64_t> decisions;  // For each conditional branch, a hash of what it went by.
  std::uint64_t compared = 0;            // That of the last instruction that set the flags.
  bool stores = false;
  bool opaque = false;
};

void NoteInstruction(const Tracee& tracee, const Registers& registers, Pass& pass) {
  std::array<std::byte, ZYDIS_MAX_INSTRUCTION_LENGTH> code{};
  // Fewer bytes may be mapped at the end of the code.
  if (!tracee.Read(registers.pc(), code)) {
    tracee.Read(registers.pc(),
                std::span(code).first(PageCeiling(registers.pc()) - registers.pc()));
  }
  ZydisDisassembledInstruction decoded;
  if (!ZYAN_SUCCESS(ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, registers.pc(), code.data(),
                                          code.size(), &decoded)) ||
      decoded.info.mnemonic == ZYDIS_MNEMONIC_NOP) {
    return;
  }
  const std::array<std::uint64_t, 16> values = registers.general();
  const auto value_of = [&](ZydisRegister name) -> std::uint64_t {
    if (name == ZYDIS_REGISTER_RIP) return registers.pc() + decoded.info.length;
    const ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    if (ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64)
      return values[ZydisRegisterGetId(whole)];
    return ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, name) > 64 ? VectorDigest(tracee) : 0;
  };
  const auto word_at = [&tracee](std::uint64_t address) {
    return tracee.Load(TraceePtr<std::uint64_t>{address}).value_or(0);
  };
  std::uint64_t inputs = 0;
  for (const ZydisDecodedOperand& operand :
       std::span(decoded.operands, decoded.info.operand_count)) {
    const bool reads = (operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) != 0;
    if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER && reads)
      inputs = Mix(inputs, value_of(operand.reg.value));
    if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY || operand.mem.type != ZYDIS_MEMOP_TYPE_MEM)
      continue;
    const std::uint64_t address =
        value_of(operand.mem.base) + value_of(operand.mem.index) * operand.mem.scale +
        operand.mem.disp.value +
        (operand.mem.segment == ZYDIS_REGISTER_FS ? registers.thread_pointer() : 0);
    inputs = Mix(inputs, word_at(address) << (64 - std::clamp<int>(operand.size, 8, 64)));
    if ((operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) {
      pass.loads.push_back(address);
    } else {
      pass.stores = true;
    }
  }
  const ZydisAccessedFlags* flags = decoded.info.cpu_flags;
  if (flags != nullptr && flags->modified != 0) pass.compared = inputs;
  if (decoded.info.meta.category == ZYDIS_CATEGORY_COND_BR)
    pass.decisions.push_back(Mix(pass.compared, inputs));
  // An x87 comparison's inputs are not followed.
  pass.opaque = pass.opaque || decoded.info.meta.category == ZYDIS_CATEGORY_X87_ALU;
}

// False if it did not come back in time.
bool RunPass(Tracee& tracee, Pass& pass) {
  const std::uint64_t start = Registers(tracee).pc();
  for (std::size_t steps = 0; steps <= kLongestLoop; ++steps) {
    const Registers registers(tracee);
    if (InAgentCode(registers.pc())) return false;
    if (registers.pc() == start && steps > 0)
      return steps > 1 || pass.decisions.size() + pass.loads.size() + (pass.stores ? 1 : 0) == 0;
    pass.instructions.push_back(registers.pc());
    NoteInstruction(tracee, registers, pass);
    if (!tracee.Step()) return false;
  }
  return false;
}

}  // namespace

Loop ProbeLoop(Tracee& tracee) {
  // The first pass may start between a comparison and its branch.
  std::array<Pass, 3> passes;
  std::array<std::uint64_t, 16> before{};
  std::uint64_t vectors = 0;
  for (std::size_t i = 0; i < passes.size(); ++i) {
    if (i > 0) passes[i].compared = passes[i - 1].compared;
    before = Registers(tracee).general();
    vectors = VectorDigest(tracee);
    if (!RunPass(tracee, passes[i])) return {};
  }
  const Pass& previous = passes[1];
  const Pass& last = passes[2];
  Loop loop{Loop::Shape::kWorking, last.instructions};
  std::ranges::sort(loop.addresses);
  if (last.opaque || previous.loads != last.loads || previous.instructions != last.instructions)
    return loop;
  const std::array<std::uint64_t, 16> after = Registers(tracee).general();
  int changed = 0;
  bool counts = true;
  for (std::size_t i = 0; i < after.size(); ++i) {
    changed += after[i] != before[i] ? 1 : 0;
    counts = counts && static_cast<std::uint32_t>(after[i] - before[i] + 1) <= 2;
  }
  if (previous.decisions == last.decisions) {
    loop.shape = Loop::Shape::kWaiting;
  } else if (changed == 1 && counts && !last.loads.empty() && !last.stores &&
             VectorDigest(tracee) == vectors && last.instructions.size() <= kLongestPollingLoop) {
    loop.shape = Loop::Shape::kPolling;
  }
  return loop;
}

}  // namespace samerun
