#include "racemem/polling.h"

#include <Zydis/Register.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "enforce/patch/x86_64/code_map.h"
#include "racemem/x86_64/access.h"

namespace samerun {
namespace {

constexpr std::size_t kLongestLoop = 16;  // Instructions.
constexpr std::size_t kLongestTest = 4;   // From the load to the branch.

class Function {
 public:
  Function(const Module& module, const Listing& listing) : listing_(listing) {
    for (const Instruction& instruction : listing.instructions) {
      const auto decoded = Decoded::From(module.elf().BytesFrom(instruction.address));
      code_.push_back(decoded.value_or(Decoded{}));
    }
  }

  bool Polls(std::size_t load) const {
    if (MemoryOf(load) == nullptr || !BranchOn(load)) return false;
    for (std::size_t last = 0; last < code_.size(); ++last) {
      const Instruction& jump = listing_.instructions[last];
      const auto first = jump.HasCodeTarget() && jump.flow != Flow::kCall
                             ? listing_.IndexOf(jump.target)
                             : std::nullopt;
      if (!first || last - *first >= kLongestLoop || !OnlyWaits(*first, last)) continue;
      for (std::size_t i = *first; i < last; ++i) {
        if (IsCopyOf(load, i) && DecidesLoop(i, *first, last)) return true;
      }
    }
    return false;
  }

 private:
  const ZydisDecodedOperand* MemoryOf(std::size_t index) const {
    for (const ZydisDecodedOperand& operand : code_[index].operands()) {
      if (code_[index].IsProbed(operand)) return &operand;
    }
    return nullptr;
  }

  bool IsCopyOf(std::size_t load, std::size_t other) const {
    if (MemoryOf(other) == nullptr) return false;
    const ZydisDecodedOperandMem& a = MemoryOf(load)->mem;
    const ZydisDecodedOperandMem& b = MemoryOf(other)->mem;
    if (a.base == ZYDIS_REGISTER_RIP) {
      return listing_.instructions[load].target == listing_.instructions[other].target;
    }
    const bool same_registers = a.base == b.base && a.index == b.index;
    return a.disp.value == b.disp.value && (same_registers || other - load < kLongestLoop);
  }

  // The branch that what `load` reads decides, if there is one soon.
  std::optional<std::size_t> BranchOn(std::size_t load) const {
    const ZydisDecodedOperand& first = code_[load].all_operands[0];
    const bool to_register = first.type == ZYDIS_OPERAND_TYPE_REGISTER;
    const ZydisRegister value =
        to_register ? ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, first.reg.value)
                    : ZYDIS_REGISTER_NONE;
    bool tested = false;
    for (std::size_t i = load; i < code_.size() && i <= load + kLongestTest; ++i) {
      if (listing_.instructions[i].flow != Flow::kNext) {
        return tested && listing_.instructions[i].flow == Flow::kBranch ? std::optional(i)
                                                                        : std::nullopt;
      }
      if (i > load && MemoryOf(i) != nullptr && code_[i].Uses(value, ZYDIS_OPERAND_ACTION_WRITE)) {
        break;
      }
      if (SetsFlags(i)) {
        tested = i == load || code_[i].Uses(value, ZYDIS_OPERAND_ACTION_MASK_READ);
      }
    }
    return std::nullopt;
  }

  bool SetsFlags(std::size_t index) const {
    const ZydisAccessedFlags* flags = code_[index].instruction.cpu_flags;
    return flags != nullptr && flags->modified != 0;
  }

  bool DecidesLoop(std::size_t load, std::size_t first, std::size_t last) const {
    const std::optional<std::size_t> branch = BranchOn(load);
    if (!branch || *branch > last) return false;
    const auto target = listing_.IndexOf(listing_.instructions[*branch].target);
    return *branch == last || !target || *target < first || *target > last;
  }

  bool OnlyWaits(std::size_t first, std::size_t last) const {
    constexpr std::array kCounting{ZYDIS_MNEMONIC_ADD, ZYDIS_MNEMONIC_SUB,  ZYDIS_MNEMONIC_INC,
                                   ZYDIS_MNEMONIC_DEC, ZYDIS_MNEMONIC_IMUL, ZYDIS_MNEMONIC_RET};
    // A loop that pauses is waiting, even if it counts its tries.
    const bool pauses = std::ranges::any_of(
        std::span(code_).subspan(first, last - first),
        [](const Decoded& one) { return one.instruction.mnemonic == ZYDIS_MNEMONIC_PAUSE; });
    for (std::size_t i = first; i <= last; ++i) {
      if (!pauses && std::ranges::count(kCounting, code_[i].instruction.mnemonic) != 0)
        return false;
      const ZydisDecodedOperand* memory = MemoryOf(i);
      if (memory != nullptr && (memory->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0 &&
          memory->mem.base != ZYDIS_REGISTER_RSP &&
          (memory->mem.base != ZYDIS_REGISTER_RBP || memory->mem.disp.value >= 0)) {
        return false;
      }
    }
    return true;
  }

  const Listing& listing_;
  std::vector<Decoded> code_;
};

}  // namespace

bool IsPollingLoad(const Module& module, std::uint64_t offset) {
  const auto listing = module.code().ListingAt(offset);
  const std::optional<std::size_t> index = listing->IndexOf(offset);
  return index && Function(module, *listing).Polls(*index);
}

}  // namespace samerun
