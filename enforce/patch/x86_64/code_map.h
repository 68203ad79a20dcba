// What can be proved about a module's code from its file: where instructions begin, and where
// control can arrive other than by falling through. Everything is worked out on demand and kept.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "enforce/patch/elf_image.h"
#include "enforce/patch/frame_table.h"
#include "enforce/patch/x86_64/instruction.h"

namespace samerun {

// Consecutive instructions that are known to be real.
struct Listing {
  std::vector<Instruction> instructions;
  // Set for a function that decodes from its first byte to its last. Then the padding that follows
  // it is listed too, and the rest of this struct is filled in.
  bool complete = false;
  // Per instruction: control may arrive here other than from the instruction before.
  std::vector<bool> entered{};
  // Per instruction: it is padding that never runs.
  std::vector<bool> dead{};

  std::optional<std::size_t> IndexOf(std::uint64_t offset) const;
  // The instruction that has a byte at `offset`, or null.
  const Instruction* Covering(std::uint64_t offset) const;
};

class CodeMap {
 public:
  struct Range {
    std::uint64_t start, end;
  };

  CodeMap(const ElfImage& elf, const FrameTable& frames) : elf_(elf), frames_(frames) {}

  // The function that holds `offset`; failing that, what a linear sweep shows to be code around it.
  // Never null, but it may not include `offset`.
  std::shared_ptr<const Listing> ListingAt(std::uint64_t offset) const;

  // The real instruction, if any, whose opcode is at `offset`.
  std::optional<Instruction> InstructionWithOpcodeAt(std::uint64_t offset) const;

  // The same, sooner, for code that has no data inside of its functions.
  std::optional<Instruction> CompiledInstructionWithOpcodeAt(std::uint64_t offset) const;

  // Whether another function may call or jump to a place in `range`, which is part of `function`.
  bool EnteredFromOutside(const Listing& function, Range range) const;

  // The runs of padding that never runs, in the functions within a short jump of `offset`.
  std::vector<Range> DeadPaddingNear(std::uint64_t offset) const;

 private:
  struct Neighbourhood;

  const Region* RegionAt(std::uint64_t offset) const;
  Neighbourhood Locate(const Region& region, std::uint64_t offset) const;
  std::shared_ptr<const Listing> List(const Region& region, const Neighbourhood& place) const;

  const ElfImage& elf_;
  const FrameTable& frames_;
  mutable std::mutex mutex_;  // Guards the rest.
  mutable std::map<std::uint64_t, std::shared_ptr<const Listing>> functions_;
  mutable std::map<std::uint64_t, std::vector<bool>> far_targets_;  // By region.
  mutable std::optional<std::vector<FunctionSymbol>> symbols_;      // Sorted by start.
};

}  // namespace samerun
