#include "enforce/patch/patcher.h"

#include <algorithm>

#include "enforce/patch/elf_image.h"
#include "enforce/patch/router.h"
#include "enforce/patch/staged_memory.h"
#include "enforce/patch/x86_64/trampoline.h"

namespace samerun {
namespace {

// The entries of a map by address that lie in [start, end).
auto Between(auto& map, std::uint64_t start, std::uint64_t end) {
  // Clang 14, and so clang-tidy, cannot compile libstdc++'s std::ranges::subrange.
  struct Entries {
    decltype(map.begin()) first, last;
    auto begin() const { return first; }
    auto end() const { return last; }
  };
  return Entries{map.lower_bound(start), map.lower_bound(end)};
}

std::uint64_t Back(std::uint64_t address, std::uint64_t distance) {
  return address - std::min(address, distance);
}

}  // namespace

void Patcher::AddArena(std::uint64_t start, std::uint64_t size) {
  arenas_.push_back({start, start, start + size});
}

void Patcher::AddModule(MappedModule mapping) { modules_.push_back(std::move(mapping)); }

void Patcher::RemoveRange(std::uint64_t start, std::uint64_t end) {
  if (start >= end) return;
  std::vector<MappedModule> kept;
  for (const auto& [module, from, to, bias] : modules_) {
    if (from < start) kept.push_back({module, from, std::min(to, start), bias});
    if (to > end) kept.push_back({module, std::max(from, end), to, bias});
  }
  modules_ = std::move(kept);
  cells_.erase(cells_.lower_bound(start), cells_.lower_bound(end));
  patches_.erase(patches_.lower_bound(start), patches_.lower_bound(end));
}

const MappedModule* Patcher::ModuleAt(std::uint64_t address) const {
  return FindMapping(modules_, address);
}

Patcher::Planted Patcher::Plant(CodeMemory& memory, const SiteRequest& request) {
  StagedMemory staged(memory);
  const Planted planted = Plant(staged, request);
  if (staged.Commit(memory)) return planted;
  Unplant(memory, request.address, request.kind);
  return Planted::kFailed;
}

void Patcher::PlantAll(CodeMemory& memory, std::span<const SiteRequest> requests) {
  StagedMemory staged(memory);
  for (const SiteRequest& request : requests) Plant(staged, request);
  if (staged.Commit(memory)) return;
  for (const SiteRequest& request : requests) Unplant(memory, request.address, request.kind);
}

Patcher::Planted Patcher::Plant(StagedMemory& memory, const SiteRequest& request) {
  Cell* cell = CellAt(memory, request.address);
  if (cell == nullptr) return Planted::kFailed;
  // The copy of a syscall would trap in the arena, where it is no longer known by its own address.
  if (cell->instruction.flow == Flow::kSyscall && request.kind == SiteKind::kAccess) {
    Plant(memory, {request.address, SiteKind::kSyscall});
  }
  Stub stub;
  if (const auto old = cell->stubs.find(request.kind); old != cell->stubs.end()) stub = old->second;
  const bool trapped_again = stub.planted && request.kind == SiteKind::kSyscall;
  if (stub.entry == 0 || stub.request != request) {
    const auto made = MakeStub(memory, request, cell->bytes,
                               ReplacesInstruction(request.kind) ? cell->exit : stub.resume);
    if (!made) return Planted::kFailed;
    stub = *made;
  }
  stub.planted = true;
  cell->stubs[request.kind] = std::move(stub);
  Relink(memory, *cell);
  Router router(*this, memory, *cell);
  return (trapped_again ? router.RouteAnotherPath() : router.Route()) ? Planted::kJump
                                                                      : Planted::kTrap;
}

bool Patcher::CanJump(const CodeMemory& memory, std::uint64_t address) const {
  // Plants in a copy of the surroundings, and commits nothing.
  Patcher trial;
  trial.modules_ = modules_;
  trial.arenas_ = arenas_;
  const auto cells = Between(cells_, Back(address, kCodePageSize), address + kCodePageSize);
  trial.cells_.insert(cells.begin(), cells.end());
  const auto patches = Between(patches_, Back(address, kCodePageSize), address + kCodePageSize);
  trial.patches_.insert(patches.begin(), patches.end());
  StagedMemory staged(memory);
  return trial.Plant(staged, {address, SiteKind::kLoop}) == Planted::kJump;
}

void Patcher::Unplant(CodeMemory& memory, std::uint64_t address, SiteKind kind) {
  const auto found = cells_.find(address);
  if (found == cells_.end() || !found->second.stubs.contains(kind)) return;
  Cell& cell = found->second;
  cell.stubs[kind].planted = false;
  StagedMemory staged(memory);
  Relink(staged, cell);
  Router(*this, staged, cell).Route();
  static_cast<void>(staged.Commit(memory));  // What cannot be written is no longer mapped.
}

std::uint64_t Patcher::Detour(CodeMemory& memory, std::uint64_t address, SiteKind kind) {
  StagedMemory staged(memory);
  auto bytes = ReadOriginal(staged, address, kMaxInstructionSize);
  const auto instruction = Decode(bytes, address);
  if (!instruction || !ReplacesInstruction(kind)) return 0;
  bytes.resize(instruction->length);
  if (const auto known = detours_.find({address, bytes}); known != detours_.end()) {
    return known->second.request.kind == kind ? known->second.entry : 0;
  }
  const auto stub = MakeStub(staged, {address, kind}, bytes, 0);
  if (!stub || !staged.Commit(memory)) return 0;
  detours_[{address, bytes}] = *stub;
  return stub->entry;
}

std::optional<std::uint64_t> Patcher::TrampolineAt(std::uint64_t address) const {
  const auto found = cells_.find(address);
  if (found == cells_.end()) return std::nullopt;
  const Cell& cell = found->second;
  // A trap at a mere copy is the guest's own, or a syscall that has yet to be planted.
  const bool planted = std::ranges::any_of(cell.stubs, [](auto& s) { return s.second.planted; });
  return planted || IsInterior(address) ? std::optional(cell.entry) : std::nullopt;
}

std::uint64_t Patcher::WorkOf(const Cell& cell) {
  for (const auto& [kind, stub] : cell.stubs) {
    if (ReplacesInstruction(kind) && stub.planted) return stub.entry;
  }
  return cell.body;
}

std::optional<std::uint64_t> Patcher::WorkOf(std::uint64_t address) const {
  const auto cell = cells_.find(address);
  if (cell == cells_.end() || PatchIn(address, address + 1) == patches_.end()) return std::nullopt;
  return WorkOf(cell->second);
}

std::optional<std::uint64_t> Patcher::WorkAt(std::uint64_t pc) const {
  if (!InArena(pc)) return PatchIn(pc, pc + 1) == patches_.end() ? std::optional(pc) : std::nullopt;
  // A jump's copy stands for its target, but the link before it does not.
  const auto cell = cells_.find(GuestAddress(pc - 1).value_or(0));
  if (cell == cells_.end() || WorkOf(cell->second) != pc) return std::nullopt;
  return cell->first;
}

std::vector<std::uint64_t> Patcher::SitesOf(SiteKind kind) const {
  std::vector<std::uint64_t> addresses;
  for (const auto& [address, cell] : cells_) {
    const auto stub = cell.stubs.find(kind);
    if (stub != cell.stubs.end() && stub->second.planted) addresses.push_back(address);
  }
  return addresses;
}

std::vector<SiteRequest> Patcher::SitesAt(std::uint64_t address) const {
  std::vector<SiteRequest> sites;
  const auto found = cells_.find(address);
  if (found == cells_.end()) return sites;
  for (const auto& [_, stub] : found->second.stubs) {
    if (stub.planted) sites.push_back(stub.request);
  }
  std::stable_partition(sites.begin(), sites.end(),
                        [](auto& site) { return !ReplacesInstruction(site.kind); });
  return sites;
}

bool Patcher::InArena(std::uint64_t address) const {
  return std::ranges::any_of(arenas_, [address](const Arena& arena) {
    return arena.start <= address && address < arena.end;
  });
}

std::optional<std::uint64_t> Patcher::GuestAddress(std::uint64_t trampoline_pc) const {
  if (const auto hop = patches_.find(trampoline_pc);
      hop != patches_.end() && hop->second.leads_to != trampoline_pc) {
    return hop->second.leads_to;
  }
  for (const Arena& arena : arenas_) {
    if (arena.start <= trampoline_pc && trampoline_pc < arena.free) {
      return std::prev(stands_for_.upper_bound(trampoline_pc))->second;
    }
  }
  return std::nullopt;
}

void Patcher::Unpatch(std::uint64_t address, std::span<std::byte> bytes) const {
  for (const auto& [start, patch] :
       Between(patches_, Back(address, kJumpSize), address + std::min(bytes.size(), ~address))) {
    for (std::size_t i = 0; i < patch.original.size(); ++i) {
      if (start + i - address < bytes.size()) bytes[start + i - address] = patch.original[i];
    }
  }
}

bool Patcher::IsInterior(std::uint64_t address) const {
  const auto patch = PatchIn(address, address + 1);
  return patch != patches_.end() && patch->first != address;
}

std::map<std::uint64_t, Patcher::Patch>::const_iterator Patcher::PatchIn(std::uint64_t start,
                                                                         std::uint64_t end) const {
  auto patch = patches_.lower_bound(end);
  if (patch == patches_.begin()) return patches_.end();
  --patch;
  return patch->first + patch->second.original.size() > start ? patch : patches_.end();
}

std::vector<std::byte> Patcher::ReadOriginal(StagedMemory& memory, std::uint64_t address,
                                             std::size_t size) const {
  auto bytes = memory.Read(address, size);
  Unpatch(address, bytes);
  return bytes;
}

bool Patcher::MatchesFile(std::uint64_t address, std::span<const std::byte> bytes) const {
  const MappedModule* mapping = ModuleAt(address);
  if (mapping == nullptr) return false;
  const auto file = mapping->module->elf().BytesFrom(address - mapping->bias);
  return bytes.size() <= file.size() && std::ranges::equal(bytes, file.first(bytes.size()));
}

Patcher::Arena* Patcher::FindRoom(std::uint64_t size, std::span<const std::uint64_t> near) {
  const auto found = std::ranges::find_if(arenas_, [&](const Arena& arena) {
    return arena.end - arena.free >= size &&
           std::ranges::all_of(near, [&](std::uint64_t to) { return WithinReach(arena.free, to); });
  });
  return found == arenas_.end() ? nullptr : &*found;
}

void Patcher::Fill(StagedMemory& memory, Arena& arena, const Assembler& code,
                   std::uint64_t stands_for) {
  stands_for_.insert_or_assign(stands_for_.end(), arena.free, stands_for);
  memory.Write(arena.free, code.code());
  arena.free = code.here();
}

Patcher::Cell* Patcher::CellAt(StagedMemory& memory, std::uint64_t address) {
  const auto old = cells_.find(address);
  if (old != cells_.end() && !old->second.generated) return &old->second;
  // The guest has written over our int3, so the byte that we saved is stale.
  if (old != cells_.end() && !Router::HasTrap(memory, address)) Release(memory, old->second);
  auto bytes = ReadOriginal(memory, address, kMaxInstructionSize);
  const auto instruction = Decode(bytes, address);
  if (!instruction) return nullptr;
  bytes.resize(instruction->length);
  if (old != cells_.end()) {
    if (old->second.bytes == bytes) return &old->second;
    Release(memory, old->second);
  }

  const bool has_operand = instruction->relative_at != 0 && !instruction->HasCodeTarget();
  const std::array near{has_operand ? instruction->target : address, address};
  Arena* arena = FindRoom(Assembler::kMaxRelocatedSize, near);
  if (arena == nullptr) {
    arena = FindRoom(Assembler::kMaxRelocatedSize, std::span(near).first(has_operand ? 1 : 0));
  }
  if (arena == nullptr) return nullptr;

  Cell cell{*instruction, bytes, !MatchesFile(address, bytes)};
  Assembler code(arena->free);
  cell.entry = code.Link(0);
  cell.body = code.here();
  cell.taken = code.Relocate(*instruction, bytes);
  cell.exit = code.Link(0);
  Fill(memory, *arena, code, address);
  if (cell.taken != 0) stands_for_[cell.taken] = instruction->target;
  stands_for_[cell.exit] = instruction->end();
  Cell& placed = cells_[address] = std::move(cell);
  for (const auto& [_, near_cell] :
       Between(cells_, Back(address, kMaxInstructionSize), address + 1)) {
    if (&near_cell == &placed || near_cell.instruction.end() == address) Relink(memory, near_cell);
  }
  return &placed;
}

std::optional<Patcher::Stub> Patcher::MakeStub(StagedMemory& memory, const SiteRequest& request,
                                               std::span<const std::byte> bytes,
                                               std::uint64_t resume) {
  const bool replaces = ReplacesInstruction(request.kind);
  const auto effect = replaces ? Recognize(bytes) : Effect{request.kind};
  if (!effect || effect->kind != request.kind) return std::nullopt;
  const std::uint64_t size = Assembler::MaxStubSize(request);
  Arena* arena = FindRoom(size, std::span(&request.address, 1));
  if (arena == nullptr) arena = FindRoom(size, {});
  if (arena == nullptr) return std::nullopt;
  if (resume == 0) {
    const std::uint64_t next = request.address + (replaces ? bytes.size() : 0);
    Assembler link(arena->free);
    resume = link.Link(next);
    Fill(memory, *arena, link, next);
  }
  Assembler code(arena->free);
  const std::uint64_t entry =
      code.Stub({request.address, resume, request.kind, static_cast<std::uint8_t>(bytes.size()),
                 effect->reg, effect->width, request.tag, request.detail},
                request.witnesses);
  Fill(memory, *arena, code, request.address);
  return Stub{request, entry, resume};
}

void Patcher::Relink(StagedMemory& memory, const Cell& cell) const {
  const auto link = [&](std::uint64_t at, std::uint64_t target) {
    Assembler code(at);
    code.Link(target);
    memory.Write(at, code.code());
  };
  const auto place_of = [&](std::uint64_t address) {
    const auto other = cells_.find(address);
    return other == cells_.end() || other->second.generated ? address : other->second.entry;
  };
  link(cell.exit, place_of(cell.instruction.end()));
  if (cell.taken != 0) link(cell.taken, place_of(cell.instruction.target));

  std::uint64_t next = WorkOf(cell);
  for (auto stub = cell.stubs.rbegin(); stub != cell.stubs.rend(); ++stub) {
    if (ReplacesInstruction(stub->first)) break;
    link(stub->second.resume, next);
    if (stub->second.planted) next = stub->second.entry;
  }
  // A syscall with no site goes back to its own address, to trap there.
  const bool bare_syscall = next == cell.body && cell.instruction.flow == Flow::kSyscall;
  link(cell.entry, bare_syscall ? cell.instruction.address : next);
}

void Patcher::Release(StagedMemory& memory, Cell& cell) {
  for (const std::uint64_t address : std::exchange(cell.patches, {})) {
    const auto patch = patches_.find(address);
    if (patch == patches_.end() || --patch->second.users > 0) continue;
    if (!cell.generated || Router::HasTrap(memory, address)) {
      memory.Write(address, patch->second.original);
    }
    patches_.erase(patch);
  }
}

}  // namespace samerun
