#include "enforce/patch/router.h"

#include <algorithm>

#include "enforce/patch/x86_64/trampoline.h"

namespace samerun {
namespace {

constexpr std::size_t kMaxLeadIn = 16;  // Instructions.
constexpr std::size_t kMaxLoop = 16;

}  // namespace

Patcher::Router::Router(Patcher& patcher, StagedMemory& memory, Cell& site)
    : patcher_(patcher), memory_(memory), site_(site), address_(site.instruction.address) {}

bool Patcher::Router::HasTrap(StagedMemory& memory, std::uint64_t address) {
  Assembler trap(address);
  trap.Trap();
  return std::ranges::equal(memory.Read(address, trap.code().size()), trap.code());
}

bool Patcher::Router::Route() {
  const std::vector<Cell*> evicted = Evict();
  const bool jumps = Choose();
  for (Cell* other : evicted) Router(patcher_, memory_, *other).Choose();
  return jumps;
}

// Undoes a window that has the site in its interior: signal frames return to a site's own address.
// Returns the cells that relied on it.
std::vector<Patcher::Cell*> Patcher::Router::Evict() {
  std::vector<Cell*> evicted;
  if (!patcher_.IsInterior(address_)) return evicted;
  const std::uint64_t window = patcher_.PatchIn(address_, address_ + 1)->first;
  for (auto& [_, cell] : patcher_.cells_) {
    if (std::ranges::count(cell.patches, window) == 0) continue;
    patcher_.Release(memory_, cell);
    evicted.push_back(&cell);
  }
  return evicted;
}

bool Patcher::Router::FindListing() {
  const MappedModule* mapping = patcher_.ModuleAt(address_);
  if (site_.generated || mapping == nullptr) return false;
  code_ = &mapping->module->code();
  bias_ = mapping->bias;
  listing_ = code_->ListingAt(address_ - bias_);
  if (!listing_->IndexOf(address_ - bias_)) {
    // The caller vouches for this one instruction.
    Instruction alone = site_.instruction;
    alone.address -= bias_;
    alone.target -= bias_;
    listing_ = std::make_shared<const Listing>(Listing{.instructions = {alone}});
  }
  index_ = listing_->IndexOf(address_ - bias_).value_or(0);
  return true;
}

bool Patcher::Router::Choose() {
  patcher_.Release(memory_, site_);
  bool planted = false;
  bool traps_by_itself = true;
  bool wants_jump = false;
  for (const auto& [kind, stub] : site_.stubs) {
    planted = planted || stub.planted;
    wants_jump = wants_jump || (stub.planted && !stub.request.trap_only);
    if (stub.planted && kind != SiteKind::kSyscall) traps_by_itself = false;
  }
  if (!planted) return false;
  bool jumps = false;
  if (wants_jump && FindListing()) {
    if (traps_by_itself) {
      return LeadIn(index_, Windows::kOneInstruction) || Hop() || LeadIn(index_, Windows::kAny);
    }
    if (Window(index_, Windows::kAny, index_) || Hop()) return true;
    jumps = LeadIn(index_, Windows::kAny);
    CloseLoop();
  }
  if (!traps_by_itself && patcher_.PatchIn(address_, address_ + 1) == patcher_.patches_.end()) {
    Assembler trap(address_);
    trap.Trap();
    Overwrite(address_, trap, address_);
    Use(address_);
  }
  return jumps;
}

bool Patcher::Router::RouteAnotherPath() {
  if (!FindListing() || Uses(address_)) return false;
  if (Hop()) return true;
  const std::size_t before = site_.patches.size();
  LeadIn(index_, Windows::kAny);
  // Leads in from each branch that joins the path after its last patch.
  std::size_t first = index_;
  while (first > 0 && index_ - first < kMaxLeadIn && At(first - 1).StaysInTrampoline() &&
         !Uses(AddressOf(first - 1))) {
    --first;
  }
  for (std::size_t i = 0; i < listing_->instructions.size(); ++i) {
    const auto joins = At(i).HasCodeTarget() ? listing_->IndexOf(At(i).target) : std::nullopt;
    if (!joins || *joins < first || *joins > index_ || !MakeCells(*joins, index_)) continue;
    if (Window(i, Windows::kAny, i) || LeadIn(i, Windows::kAny)) {
      patcher_.Relink(memory_, patcher_.cells_.at(AddressOf(i)));
    }
  }
  return site_.patches.size() > before;
}

bool Patcher::Router::IsWindow(std::size_t index, Windows allowed) const {
  const std::uint64_t start = AddressOf(index);
  if (patcher_.PatchIn(start, start + kJumpSize) != patcher_.patches_.end()) return false;
  for (auto cell = patcher_.cells_.upper_bound(start);
       cell != patcher_.cells_.end() && cell->first < start + kJumpSize; ++cell) {
    if (!cell->second.stubs.empty()) return false;
  }
  if (At(index).length >= kJumpSize) {
    const auto enters = [&](const Instruction& other) {
      return other.HasCodeTarget() && other.target - At(index).address - 1 < kJumpSize - 1;
    };
    return listing_->complete || std::ranges::none_of(listing_->instructions, enters);
  }
  if (allowed == Windows::kOneInstruction || !listing_->complete) return false;
  if (At(index).flow == Flow::kSyscall) return false;  // A signal frame returns to what follows.
  const std::uint64_t end = At(index).address + kJumpSize;
  for (std::size_t i = index; At(i).end() < end;) {
    if (++i == listing_->instructions.size() || listing_->entered[i]) return false;
    // A syscall is restarted at its own address, and a fault should show its own.
    if (!listing_->dead[i] && (At(i).flow == Flow::kSyscall || At(i).flow == Flow::kFault)) {
      return false;
    }
  }
  return !code_->EnteredFromOutside(*listing_, {At(index).address + 1, end});
}

bool Patcher::Router::MakeCells(std::size_t first, std::size_t last) {
  for (std::size_t i = first; i <= last; ++i) {
    const Cell* cell = patcher_.CellAt(memory_, AddressOf(i));
    if (cell == nullptr || cell->generated) return false;
  }
  return true;
}

// Makes or shares a window at `index`, with cells for all instructions up to `through`.
bool Patcher::Router::Window(std::size_t index, Windows allowed, std::size_t through) {
  const std::uint64_t start = AddressOf(index);
  const auto shared = patcher_.patches_.find(start);
  if (shared != patcher_.patches_.end()) {
    // A short patch belongs to the site that it is on.
    if (shared->second.original.size() != kJumpSize || shared->second.leads_to != start ||
        !MakeCells(index, through)) {
      return false;
    }
  } else {
    if (!IsWindow(index, allowed)) return false;
    while (At(through).end() < At(index).address + kJumpSize) ++through;
    if (!MakeCells(index, through)) return false;
    const std::uint64_t entry = patcher_.cells_.at(start).entry;
    if (!WithinReach(start, entry)) return false;
    Assembler jump(start);
    jump.Jump(entry);
    Overwrite(start, jump, start);
  }
  Use(start);
  return true;
}

bool Patcher::Router::LeadIn(std::size_t to, Windows allowed) {
  for (std::size_t i = to; i > 0 && to - i < kMaxLeadIn;) {
    --i;
    if (!At(i).StaysInTrampoline() || (listing_->complete && listing_->dead[i])) return false;
    if (Window(i, allowed, to)) return true;
  }
  return false;
}

bool Patcher::Router::Hop() {
  if (site_.instruction.length < kShortJumpSize || !WithinReach(address_, site_.entry) ||
      patcher_.PatchIn(address_, address_ + kShortJumpSize) != patcher_.patches_.end()) {
    return false;
  }
  const auto enters = [&](const Instruction& other) {
    return other.HasCodeTarget() && other.target == At(index_).address + 1;
  };
  if (!listing_->complete && std::ranges::any_of(listing_->instructions, enters)) return false;
  if (site_.hop == 0) {
    for (const auto& [start, end] : code_->DeadPaddingNear(address_ - bias_)) {
      for (auto at = bias_ + start; site_.hop == 0 && at + kJumpSize <= bias_ + end; ++at) {
        if (!WithinShortReach(address_, at) ||
            patcher_.PatchIn(at, at + kJumpSize) != patcher_.patches_.end() ||
            !patcher_.MatchesFile(at, memory_.Read(at, kJumpSize))) {
          continue;
        }
        Assembler jump(at);
        jump.Jump(site_.entry);
        Overwrite(at, jump, address_);  // With no user it is never undone: a thread may be on it.
        site_.hop = at;
      }
    }
  }
  if (site_.hop == 0) return false;
  Assembler jump(address_);
  jump.ShortJump(site_.hop);
  Overwrite(address_, jump, address_);
  Use(address_);
  return true;
}

// Moves all of a short loop around the site into cells, so that it traps once at most.
void Patcher::Router::CloseLoop() {
  const std::size_t end = std::min(listing_->instructions.size(), index_ + kMaxLoop);
  for (std::size_t i = index_; i < end; ++i) {
    if (!At(i).StaysInTrampoline() && At(i).flow != Flow::kJump) return;
    const auto head = At(i).HasCodeTarget() ? listing_->IndexOf(At(i).target) : std::nullopt;
    if (head && *head <= index_ && index_ - *head < kMaxLoop) {
      const auto body = std::span(listing_->instructions).subspan(*head, index_ - *head);
      if (std::ranges::all_of(body, &Instruction::StaysInTrampoline) && MakeCells(*head, i)) {
        patcher_.Relink(memory_, patcher_.cells_.at(AddressOf(i)));
      }
    }
    if (At(i).flow == Flow::kJump) return;
  }
}

bool Patcher::Router::Uses(std::uint64_t address) const {
  return std::ranges::count(site_.patches, address) != 0;
}

void Patcher::Router::Use(std::uint64_t address) {
  if (Uses(address)) return;
  site_.patches.push_back(address);
  ++patcher_.patches_.at(address).users;
}

void Patcher::Router::Overwrite(std::uint64_t address, const Assembler& code,
                                std::uint64_t leads_to) {
  patcher_.patches_[address] = {memory_.Read(address, code.code().size()), leads_to};
  memory_.Write(address, code.code());
}

}  // namespace samerun
