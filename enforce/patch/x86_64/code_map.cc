#include "enforce/patch/x86_64/code_map.h"

#include <algorithm>

#include "enforce/patch/x86_64/scan.h"

namespace samerun {
namespace {

constexpr std::uint64_t kShortestSweep = 24;
constexpr std::uint64_t kShortSweep = 40;
constexpr std::uint64_t kLongSweep = 384;
// About 60 instructions: random bytes all but never decode as plausible code for so long.
constexpr std::uint64_t kConvincingRun = 192;
constexpr std::uint64_t kFunctionAlignment = 16;
constexpr std::uint64_t kMaxPadding = 64;
constexpr std::uint64_t kMinAlignment = 8;

std::optional<Instruction> DecodeAt(const Region& region, std::uint64_t offset) {
  if (!region.Holds(offset)) return std::nullopt;
  return Decode(region.bytes.subspan(offset - region.start), offset);
}

// Decodes from every place at which an instruction could be in progress, all at once. Wrong guesses
// die or merge with the right one within a few instructions.
class Sweep {
 public:
  // Begins `distance` before `offset`, or at `anchor`, a known boundary, if that is closer.
  Sweep(const Region& region, std::uint64_t anchor, std::uint64_t offset, std::uint64_t distance)
      : region_(region), next_(offset - std::min(distance, offset - anchor)) {
    starts_ = next_ == anchor ? 1 : (1U << kMaxInstructionSize) - 1;
  }

  // Whether all surviving guesses agree on the next instruction.
  bool settled() const { return starts_ == 1; }
  bool Before(std::uint64_t offset) const { return starts_ != 0 && next_ <= offset; }

  std::optional<Instruction> Step() {
    auto instruction = DecodeAt(region_, next_);
    if (instruction) starts_ |= 1U << instruction->length;
    for (starts_ &= ~1U; starts_ != 0 && (starts_ & 1) == 0; starts_ >>= 1) ++next_;
    return instruction;
  }

 private:
  const Region& region_;
  std::uint64_t next_;
  std::uint32_t starts_;  // Bit i: some guess has an instruction at next_ + i.
};

bool MayBeOpcode(const Region& region, std::uint64_t offset) {
  for (Sweep sweep(region, region.start, offset, kShortSweep); sweep.Before(offset);) {
    const auto instruction = sweep.Step();
    if (instruction && instruction->address + instruction->prefixes == offset) return true;
  }
  return false;
}

// What `sweep` finds up to the first jump or return past `offset`. Empty unless all of it looks
// like a program.
Listing ListPlausible(const Region& region, Sweep sweep, std::uint64_t offset) {
  Listing listing;
  while (sweep.Before(std::min(offset + kShortReach, region.end() - 1))) {
    const auto instruction = sweep.Step();
    if (!instruction || instruction->role == Role::kNotCode) return {};
    listing.instructions.push_back(*instruction);
    if (instruction->end() > offset && !instruction->FallsThrough()) break;
  }
  return listing;
}

bool FollowsPadding(const Region& region, std::uint64_t offset) {
  for (std::uint64_t length = 1; length <= kMaxInstructionSize; ++length) {
    const auto before = DecodeAt(region, offset - length);
    if (before && before->role == Role::kPadding && before->end() == offset) return true;
  }
  return false;
}

// For code in no known function, which may as well be a table: it takes a long plausible run.
Listing ListBySweep(const Region& region, std::uint64_t anchor, std::uint64_t offset) {
  Sweep sweep(region, anchor, offset, kLongSweep);
  while (!sweep.settled() && sweep.Before(offset)) sweep.Step();
  if (sweep.Before(offset - std::min(kConvincingRun, offset - anchor))) {
    Listing listing = ListPlausible(region, sweep, offset);
    if (!listing.instructions.empty()) return listing;
  }
  // Code may follow a table closely. Then it begins after alignment padding.
  for (auto start = offset - offset % kFunctionAlignment;
       start > anchor && offset - start < kLongSweep; start -= kFunctionAlignment) {
    if (!FollowsPadding(region, start)) continue;
    return ListPlausible(region, Sweep(region, start, start, 0),
                         std::max(offset, start + kConvincingRun));
  }
  return {};
}

void MarkEntries(Listing& listing, bool fragment, std::span<const std::uint64_t> landing_pads) {
  const auto& code = listing.instructions;
  listing.entered.resize(code.size());
  const auto enter = [&](std::uint64_t target) {
    const Instruction* instruction = listing.Covering(target);
    if (instruction == nullptr) return;
    listing.entered[instruction - code.data()] = true;
    // Old locking code jumps over a prefix, which gives these bytes two meanings.
    if (instruction->address != target) listing.complete = false;
  };
  listing.entered.front() = true;
  std::ranges::for_each(landing_pads, enter);
  for (const Instruction& instruction : code) {
    if (instruction.relative_at != 0) enter(instruction.target);
  }

  // A jump table may lead anywhere, except into the prologue or into alignment padding.
  const bool tables = fragment || std::ranges::count(code, Flow::kIndirectJump, &Instruction::flow);
  std::size_t prologue = 0;
  for (std::size_t i = 0; !fragment && i < code.size() && code[i].flow == Flow::kNext; ++i) {
    if (code[i].role == Role::kGrowsFrame) prologue = i;
  }
  listing.dead.resize(code.size());
  for (std::size_t i = 1; i < code.size(); ++i) {
    if (!code[i - 1].FallsThrough() && !listing.dead[i - 1]) {
      std::size_t end = i;
      while (end < code.size() && code[end].role == Role::kPadding && !listing.entered[end]) ++end;
      // Unoptimized code has one-byte nops that are the targets of tables.
      const bool label = tables && code[i].length == 1 && code[i].flow == Flow::kNext;
      if (!label && code[end - 1].end() % kMinAlignment == 0) {
        for (std::size_t dead = i; dead < end; ++dead) listing.dead[dead] = true;
      }
    }
    if (!listing.dead[i] &&
        (listing.dead[i - 1] || !code[i - 1].StaysInTrampoline() || (tables && i > prologue))) {
      listing.entered[i] = true;
    }
  }
}

}  // namespace

std::optional<std::size_t> Listing::IndexOf(std::uint64_t offset) const {
  const Instruction* instruction = Covering(offset);
  if (instruction == nullptr || instruction->address != offset) return std::nullopt;
  return instruction - instructions.data();
}

const Instruction* Listing::Covering(std::uint64_t offset) const {
  const auto found = std::ranges::upper_bound(instructions, offset, {}, &Instruction::end);
  return found != instructions.end() && found->address <= offset ? &*found : nullptr;
}

struct CodeMap::Neighbourhood {
  std::optional<FunctionBounds> function;  // The last that starts at or before the place.
  bool described = false;                  // By unwind tables, rather than just by a symbol.
  std::uint64_t next;                      // Where the next one starts.
};

const Region* CodeMap::RegionAt(std::uint64_t offset) const {
  const auto regions = elf_.code();
  const auto found = std::ranges::upper_bound(regions, offset, {}, &Region::end);
  return found != regions.end() && found->Holds(offset) ? &*found : nullptr;
}

CodeMap::Neighbourhood CodeMap::Locate(const Region& region, std::uint64_t offset) const {
  Neighbourhood place{frames_.AtOrBefore(offset), true, frames_.NextStart(offset).value_or(~0ULL)};
  const auto in_region = [&](const FunctionBounds& function) {
    return region.Holds(function.start) && function.start < function.end &&
           function.end <= region.end();
  };
  if (place.function && !in_region(*place.function)) place.function.reset();
  place.next = std::min(place.next, region.end());
  if (place.function &&
      (offset < place.function->end || place.next - place.function->end < kFunctionAlignment)) {
    return place;
  }
  const std::scoped_lock lock(mutex_);
  if (!symbols_) {
    symbols_ = elf_.Functions();
    std::ranges::stable_sort(*symbols_, {}, &FunctionSymbol::start);
  }
  const auto after = std::ranges::upper_bound(*symbols_, offset, {}, &FunctionSymbol::start);
  if (after == symbols_->begin()) return place;
  const FunctionSymbol& symbol = *std::prev(after);
  const FunctionBounds bounds{symbol.start, symbol.start + symbol.size,
                              symbol.name.find(".cold") != std::string_view::npos};
  if (!in_region(bounds) || (place.function && bounds.start < place.function->end)) return place;
  return {bounds, false,
          after == symbols_->end() ? place.next : std::min(place.next, after->start)};
}

std::shared_ptr<const Listing> CodeMap::List(const Region& region,
                                             const Neighbourhood& place) const {
  const FunctionBounds bounds = place.function.value_or(FunctionBounds{});
  const std::scoped_lock lock(mutex_);
  auto& cached = functions_[bounds.start];
  if (cached) return cached;
  Listing listing;
  std::uint64_t at = bounds.start;
  while (at < bounds.end) {
    const auto instruction = DecodeAt(region, at);
    if (!instruction || (!place.described && instruction->role == Role::kNotCode)) break;
    listing.instructions.push_back(*instruction);
    at = instruction->end();
  }
  const auto landing_pads = frames_.LandingPads(bounds);
  listing.complete = at == bounds.end && !listing.instructions.empty() && landing_pads;
  if (listing.complete) {
    const std::size_t own = listing.instructions.size();
    while (at < std::min(place.next, bounds.end + kMaxPadding)) {
      const auto instruction = DecodeAt(region, at);
      if (!instruction || instruction->role != Role::kPadding) break;
      listing.instructions.push_back(*instruction);
      at = instruction->end();
    }
    // Otherwise these nops may be the start of a function that no table mentions.
    if (at != place.next) listing.instructions.resize(own);
    MarkEntries(listing, bounds.fragment, *landing_pads);
  }
  return cached = std::make_shared<const Listing>(std::move(listing));
}

std::shared_ptr<const Listing> CodeMap::ListingAt(std::uint64_t offset) const {
  const Region* region = RegionAt(offset);
  if (region == nullptr) return std::make_shared<const Listing>();
  const Neighbourhood place = Locate(*region, offset);
  std::uint64_t anchor = region->start;
  if (place.function) {
    auto function = List(*region, place);
    if (function->Covering(offset) != nullptr) return function;
    // A function may run past its description: clone's ends just before the syscall.
    const auto& code = function->instructions;
    const bool runs_on = !code.empty() && code.back().FallsThrough();
    anchor = runs_on || offset < place.function->end ? place.function->start : place.function->end;
  }
  return std::make_shared<const Listing>(ListBySweep(*region, anchor, offset));
}

std::optional<Instruction> CodeMap::InstructionWithOpcodeAt(std::uint64_t offset) const {
  const Region* region = RegionAt(offset);
  if (region == nullptr || !MayBeOpcode(*region, offset)) return std::nullopt;
  const auto listing = ListingAt(offset);
  const Instruction* found = listing->Covering(offset);
  if (found == nullptr || found->address + found->prefixes != offset) return std::nullopt;
  return *found;
}

std::optional<Instruction> CodeMap::CompiledInstructionWithOpcodeAt(std::uint64_t offset) const {
  const Region* region = RegionAt(offset);
  if (region == nullptr) return std::nullopt;
  for (const std::uint64_t distance : {kShortestSweep, kShortSweep, 3 * kShortSweep}) {
    bool possible = false;
    for (Sweep sweep(*region, region->start, offset, distance); sweep.Before(offset);) {
      const bool certain = sweep.settled();
      const auto instruction = sweep.Step();
      if (!instruction || instruction->address + instruction->prefixes != offset) continue;
      possible = true;
      const auto function = certain ? frames_.AtOrBefore(offset) : std::nullopt;
      if (function && offset < function->end) return instruction;
    }
    if (!possible) return std::nullopt;
  }
  return InstructionWithOpcodeAt(offset);
}

bool CodeMap::EnteredFromOutside(const Listing& function, Range range) const {
  const Region* region = RegionAt(range.start);
  if (region == nullptr || range.end > region->end()) return true;
  for (const std::uint64_t opcode : FindShortBranches(*region, range.start, range.end)) {
    if (function.Covering(opcode) != nullptr || !MayBeOpcode(*region, opcode)) continue;
    const auto neighbour = ListingAt(opcode);
    const Instruction* found = neighbour->Covering(opcode);
    if (found == nullptr || found->address + found->prefixes == opcode) return true;
  }
  const std::scoped_lock lock(mutex_);
  auto& targets = far_targets_[region->start];
  if (targets.empty()) targets = FindFarTargets(elf_.code(), *region);
  for (std::uint64_t at = range.start; at < range.end; ++at) {
    if (targets[at - region->start]) return true;
  }
  return false;
}

std::vector<CodeMap::Range> CodeMap::DeadPaddingNear(std::uint64_t offset) const {
  std::vector<Range> runs;
  const Region* region = RegionAt(offset);
  if (region == nullptr) return runs;
  const std::uint64_t first = offset - std::min(kShortReach, offset - region->start);
  for (std::uint64_t at = first; at < std::min(offset + kShortReach, region->end());) {
    const Neighbourhood place = Locate(*region, at);
    at = std::max(place.next, at + 1);
    if (!place.function) continue;
    const auto function = List(*region, place);
    if (!function->complete) continue;
    const auto& code = function->instructions;
    for (std::size_t i = 0; i < code.size() && code[i].address < offset + kShortReach; ++i) {
      if (!function->dead[i]) continue;
      Range run{code[i].address, 0};
      for (; i < code.size() && function->dead[i]; ++i) run.end = code[i].end();
      if (run.end > first && run.end - run.start >= kJumpSize &&
          !EnteredFromOutside(*function, run)) {
        runs.push_back(run);
      }
    }
  }
  return runs;
}

}  // namespace samerun
