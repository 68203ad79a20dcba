// Chooses and writes the patches that lead from guest code to one instruction's cell.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "enforce/patch/patcher.h"
#include "enforce/patch/staged_memory.h"
#include "enforce/patch/x86_64/code_map.h"

namespace samerun {

// There are four kinds of patch:
// - A window: a jump over one or more instructions, if nothing enters after the first.
// - A lead-in: a window further up the path that falls through to the site. The instructions from
//   there on run in cells, and stay in place for the paths that join later.
// - A hop: a short jump to dead padding, and a jump from there.
// - A trap.
class Patcher::Router {
 public:
  Router(Patcher& patcher, StagedMemory& memory, Cell& site);

  // Replaces the cell's patches with those that its sites now need. True if the path that falls
  // through to it needs no trap.
  bool Route();
  // For a syscall that still traps. True if a patch was added.
  bool RouteAnotherPath();

  static bool HasTrap(StagedMemory& memory, std::uint64_t address);

 private:
  enum class Windows : std::uint8_t { kOneInstruction, kAny };

  // Indexes are into the listing.
  const Instruction& At(std::size_t index) const { return listing_->instructions[index]; }
  std::uint64_t AddressOf(std::size_t index) const { return bias_ + At(index).address; }

  bool FindListing();
  std::vector<Cell*> Evict();
  bool Choose();
  bool IsWindow(std::size_t index, Windows allowed) const;
  bool MakeCells(std::size_t first, std::size_t last);
  bool Window(std::size_t index, Windows allowed, std::size_t through);
  bool LeadIn(std::size_t to, Windows allowed);
  bool Hop();
  void CloseLoop();
  bool Uses(std::uint64_t address) const;
  void Use(std::uint64_t address);
  void Overwrite(std::uint64_t address, const Assembler& code, std::uint64_t leads_to);

  Patcher& patcher_;
  StagedMemory& memory_;
  Cell& site_;
  std::uint64_t address_;
  const CodeMap* code_ = nullptr;
  std::uint64_t bias_ = 0;
  std::shared_ptr<const Listing> listing_;
  std::size_t index_ = 0;
};

}  // namespace samerun
