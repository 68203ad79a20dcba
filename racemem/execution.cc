#include "racemem/execution.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "enforce/patch/x86_64/code_map.h"

namespace samerun {
namespace {

constexpr int kAddressBits = 47;
constexpr std::uint64_t kAddressLimit = std::uint64_t{1} << kAddressBits;
constexpr std::uint64_t kMainStackSize = 8 * kMiB;
// A wild size would take for ever, and the guest is about to fault anyway.
constexpr std::uint64_t kLongestRange = std::uint64_t{1} << 36;

// The region that holds `address`, or the map's end.
auto Holding(auto& regions, std::uint64_t address) {
  auto found = regions.upper_bound(address);
  if (found == regions.begin()) return regions.end();
  --found;
  return address - found->first < found->second.size ? found : regions.end();
}

void Erase(auto& regions, std::uint64_t start, std::uint64_t size) {
  for (const std::uint64_t edge : {start, start + size}) {
    const auto split = Holding(regions, edge);
    if (split == regions.end() || split->first == edge) continue;
    auto rest = split->second;
    split->second.size = edge - split->first;
    rest.size -= split->second.size;
    rest.shared_at += split->second.size;
    regions[edge] = rest;
  }
  regions.erase(regions.lower_bound(start), regions.lower_bound(start + size));
}

// Channels lie in the address space with number 0, which no process has.
Location LocateChannel(std::uint64_t channel) { return channel * 8 % kAddressLimit; }

}  // namespace

Execution::Execution(Probes& probes, Listener& listener, const std::vector<bool>* shared_pages)
    : probes_(probes),
      listener_(listener),
      shared_pages_(shared_pages),
      thread_(&StateOf(ThreadId{1})) {}

Execution::ThreadState& Execution::StateOf(ThreadId id) {
  ThreadState& state = threads_[id];
  state.id = id;
  if (!state.space) state.space = std::make_shared<Space>();
  return state;
}

Location Execution::NewBase() {
  constexpr std::uint64_t kBases = (1 << (64 - kAddressBits)) - 2;
  const Location base = (bases_++ % kBases + 1) << kAddressBits;
  if (bases_ > kBases) listener_.OnFresh(base, kAddressLimit);
  return base;
}

inline Location Execution::Locate(std::uint64_t address) const {
  const Regions& shared = space().shared;
  const auto found = shared.empty() ? shared.end() : Holding(shared, address);
  return found != shared.end() ? found->second.shared_at + (address - found->first)
                               : space().base + address % kAddressLimit;
}

void Execution::SetModules(std::span<const MappedModule> modules) {
  space().modules.assign(modules.begin(), modules.end());
  space().range_probes.clear();
}

void Execution::SetSkipping(bool skipping) {
  if (!std::exchange(skipping_, skipping) || skipping) return;
  OrderAfterAll();
  for (const auto& [id, other] : threads_) {
    if (id != thread()) listener_.OnOrder(thread(), id, now_);
  }
}

void Execution::Consume(std::span<const TraceRecord> records) {
  for (std::size_t i = 0; i < records.size();) {
    const TraceRecord& record = records[i];
    std::size_t length = 1;
    if (const std::uint32_t number = record.tag - kFirstProbeTag; number < probes_.size()) {
      const AccessProbe& probe = probes_[number];
      if (probe.kind == AccessProbe::kCall) {
        listener_.OnCall(thread(), probe, record.value);
      } else if (probe.kind == AccessProbe::kReturn) {
        listener_.OnReturn(thread(), record.value);
      } else if (!thread_->inside && Counts()) {
        listener_.OnAccess(
            {now_, thread(), &probe, Locate(record.value), record.value, probe.size});
      }
    } else if (i + kRecordsPerNote <= records.size()) {
      Note note{};
      std::memcpy(&note, &record, sizeof note);
      OnNote(note);
      length = kRecordsPerNote;
    }
    i += length;
    now_ += length;
  }
}

void Execution::Touch(const AccessProbe* probe, std::uint64_t address, std::uint64_t size,
                      bool frees) {
  if (probe == nullptr || !Counts() || size > kLongestRange) return;
  while (size > 0) {
    const std::uint64_t part = std::min(size, kPageSize - address % kPageSize);
    if (shared_pages_ == nullptr || (*shared_pages_)[PageIndex(address)]) {
      listener_.OnAccess({now_, thread(), probe, Locate(address), address, part, frees});
    }
    address += part;
    size -= part;
  }
}

// Null if the code is the C library's.
const AccessProbe* Execution::RangeProbe(std::uint64_t pc, bool written, bool by_call) {
  const auto [entry, added] =
      space().range_probes.try_emplace(pc << 2 | (written ? 2 : 0) | (by_call ? 1 : 0));
  if (!added) return entry->second;
  const MappedModule* mapping = FindMapping(space().modules, pc);
  if (mapping != nullptr) {
    const std::uint64_t offset = pc - mapping->bias;
    if (!probes_.LibraryOf(mapping->module).IsProbed(offset)) return nullptr;
    const auto listing = by_call ? mapping->module->code().ListingAt(offset - 1) : nullptr;
    const Instruction* call = listing ? listing->Covering(offset - 1) : nullptr;
    if (call != nullptr) pc -= call->length;
  }
  return entry->second =
             &probes_.At(mapping, pc, written ? AccessProbe::kWrite : AccessProbe::kRead, 0);
}

void Execution::OnNote(const Note& note) {
  const auto [first, second, third, fourth] = note.values;
  const auto id = [](std::uint64_t value) { return static_cast<ThreadId>(value); };
  if (note.kind == NoteKind::kSwitch) {
    thread_ = &StateOf(id(first));
    thread_->pid = static_cast<int>(second);
  }
  thread_->inside = note.inside;
  switch (note.kind) {
    case NoteKind::kSwitch:
      return;
    case NoteKind::kExec:
      thread_->space = std::make_shared<Space>();
      thread_->locks.clear();
      thread_->borrowed = false;
      space().base = NewBase();
      return Map(first - kMainStackSize, {kMainStackSize, Place::kStack, thread(), now_});
    case NoteKind::kThread:
      return OnThread(id(first), second, third);
    case NoteKind::kFork:
      return OnFork(id(first), id(second), third != 0);
    case NoteKind::kResume:
      return OnResume(first != 0);
    case NoteKind::kReaped:
      for (const auto& [other, state] : threads_) {
        if (state.pid == static_cast<int>(first)) listener_.OnOrder(other, thread(), now_);
      }
      return;
    case NoteKind::kCall:
      return OnCall(note);
    case NoteKind::kReturn:
      return OnReturn(note);
    case NoteKind::kRange:
      if (!note.inside) Touch(RangeProbe(note.pc, third != 0, fourth != 0), first, second);
      return;
    case NoteKind::kMap: {
      Region region{second, third != 0 ? Place::kSharedMapping : Place::kMapping, thread(), now_};
      if (note.pc == 0) region.made = 0;  // Before a snapshot.
      if (third != 0) {
        const auto [object, added] = shared_objects_.try_emplace(third);
        if (added) object->second = NewBase();
        region.shared_at = object->second + fourth % kAddressLimit;
      }
      return Map(first, region);
    }
    case NoteKind::kUnmap:
      return Map(first, {second, Place::kUnknown, thread(), now_});
    case NoteKind::kWake:
      if (!note.inside) listener_.OnRelease(thread(), Locate(first), now_);
      return;
    case NoteKind::kWoken:
      if (!note.inside) listener_.OnAcquire(thread(), Locate(first));
      return;
    case NoteKind::kSend:
      return listener_.OnRelease(thread(), LocateChannel(first), now_);
    case NoteKind::kReceive:
      listener_.OnWait(thread());
      return listener_.OnAcquire(thread(), LocateChannel(first));
  }
}

void Execution::Map(std::uint64_t start, const Region& region) {
  if (start >= kAddressLimit || region.size > kAddressLimit - start) return;
  Erase(space().mappings, start, region.size);
  Erase(space().shared, start, region.size);
  listener_.OnFresh(space().base + start, region.size);
  if (region.kind == Place::kUnknown) return;
  space().mappings[start] = region;
  if (region.kind == Place::kSharedMapping) space().shared[start] = region;
}

void Execution::OnThread(ThreadId child, std::uint64_t stack_pointer,
                         std::uint64_t thread_pointer) {
  StateOf(child).space = thread_->space;
  space().by_thread_pointer[thread_pointer] = child;
  listener_.OnOrder(thread(), child, now_);
  // The C library keeps the stacks of ended threads, with their thread-local data at the top.
  const auto stack = Holding(space().mappings, stack_pointer - 1);
  if (stack == space().mappings.end()) return;
  const auto [start, region] = *stack;
  if (region.kind != Place::kSharedMapping && start + region.size - thread_pointer <= kPageSize &&
      Holding(space().blocks, stack_pointer - 1) == space().blocks.end()) {
    Map(start, {region.size, Place::kStack, child, now_});
  }
}

void Execution::OnFork(ThreadId parent, ThreadId child, bool shares_memory) {
  const std::shared_ptr<Space> original = StateOf(parent).space;
  ThreadState& state = StateOf(child);
  state.borrowed = shares_memory;
  state.space = shares_memory ? original : std::make_shared<Space>(*original);
  if (!shares_memory) state.space->base = NewBase();
  listener_.OnOrder(parent, child, now_);
}

void Execution::OnResume(bool unsettled) {
  for (const auto& [id, other] : threads_) {
    if (other.pid == thread_->pid && other.space->base != 0) thread_->space = other.space;
  }
  if (space().base == 0) space().base = NewBase();
  thread_->unsettled = unsettled;
  OrderAfterAll();
}

// What woke a thread of a snapshot went unseen, so it may have been anything.
void Execution::OrderAfterAll() {
  for (const auto& [id, other] : threads_) {
    if (id != thread()) listener_.OnOrder(id, thread(), now_);
  }
}

void Execution::OnCall(const Note& note) {
  if (note.hook <= Hook::kCondWait && std::exchange(thread_->unsettled, false)) OrderAfterAll();
  const std::uint64_t object = note.values[0];
  if (note.hook == Hook::kCondWait || note.hook == Hook::kSemWait || note.hook == Hook::kBarrier ||
      note.hook == Hook::kJoin) {
    listener_.OnWait(thread());
  }
  switch (note.hook) {
    case Hook::kUnlock:
      return Unlock(object);
    case Hook::kCondWait:
      return Unlock(note.values[1]);
    case Hook::kSemPost:
      return listener_.OnRelease(thread(), Locate(object), now_);
    case Hook::kBarrier:
      return at_barrier_[Locate(object)].push_back(thread());
    case Hook::kOnce:
      once_runners_.try_emplace(Locate(object), thread());
      return;
    case Hook::kRealloc:
    case Hook::kFree:
      return Free(object, note.pc);
    default:
      return;
  }
}

void Execution::OnReturn(const Note& note) {
  const auto [first, second, third, result] = note.values;
  const auto error = static_cast<int>(result);
  switch (note.hook) {
    case Hook::kLock:
    case Hook::kReadLock:
    case Hook::kTryLock:
    case Hook::kTryReadLock:
      if (error != 0 && error != EOWNERDEAD) return;
      Lock(first, note.hook == Hook::kReadLock || note.hook == Hook::kTryReadLock, note.pc,
           note.hook >= Hook::kTryLock ? HeldLock::kTried : HeldLock::kPlainly);
      return;
    case Hook::kCondWait:
      return Lock(second, false, note.pc, HeldLock::kAfterWait);
    case Hook::kSemWait:
      if (error == 0) listener_.OnAcquire(thread(), Locate(first));
      return;
    case Hook::kBarrier:
      return PassBarrier(Locate(first));
    case Hook::kOnce:
      return PassOnce(Locate(first));
    case Hook::kJoin:
      if (error == 0) listener_.OnOrder(space().by_thread_pointer[first], thread(), now_);
      return;
    case Hook::kMalloc:
      return Allocate(result, first, note.pc);
    case Hook::kCalloc:
      return Allocate(result, first * second, note.pc, second);
    case Hook::kRealloc:
    case Hook::kMemalign:
      return Allocate(result, second, note.pc);
    case Hook::kPosixMemalign:
      return Allocate(result, third, note.pc);
    case Hook::kRead:
      return Touch(RangeProbe(note.pc, true, true), second, result);
    default:
      return;
  }
}

void Execution::Lock(std::uint64_t address, bool for_reading, std::uint64_t caller,
                     HeldLock::Way way) {
  const HeldLock lock{Locate(address), address, for_reading, caller, way};
  listener_.OnLock(thread(), lock, now_);
  thread_->locks.push_back(lock);
}

void Execution::Unlock(std::uint64_t address) {
  std::vector<HeldLock>& locks = thread_->locks;
  const auto held = std::ranges::find(locks.rbegin(), locks.rend(), address, &HeldLock::address);
  const bool for_reading = held != locks.rend() && held->for_reading;
  if (held != locks.rend()) locks.erase(std::prev(held.base()));
  listener_.OnRelease(thread(), Locate(address) + (for_reading ? 1 : 0), now_);
}

// The first to leave settles the round for all, before it can enter the next.
void Execution::PassBarrier(Location barrier) {
  std::vector<ThreadId>& waiting = at_barrier_[barrier];
  if (std::ranges::count(waiting, thread()) == 0) return;
  for (const ThreadId other : waiting) listener_.OnOrder(other, thread(), now_);
  for (const ThreadId other : waiting) listener_.OnOrder(thread(), other, now_);
  waiting.clear();
}

void Execution::PassOnce(Location once) {
  if (const ThreadId runner = std::exchange(once_runners_[once], {}); runner != ThreadId::kNone) {
    listener_.OnRelease(runner, once, now_);
  }
  listener_.OnAcquire(thread(), once);
}

void Execution::Allocate(std::uint64_t address, std::uint64_t size, std::uint64_t caller,
                         std::uint64_t stride) {
  if (address == 0 || size > kLongestRange) return;
  space().blocks[address] = {size, Place::kHeap, thread(), now_, caller, 0, stride};
  const Location start = Locate(address);
  once_runners_.erase(once_runners_.lower_bound(start), once_runners_.lower_bound(start + size));
  listener_.OnFresh(start, size);
}

void Execution::Free(std::uint64_t address, std::uint64_t caller) {
  const auto block = space().blocks.find(address);
  if (block == space().blocks.end()) return;
  Touch(RangeProbe(caller, true, true), address, block->second.size, true);
  space().blocks.erase(block);
}

Place Execution::PlaceOf(std::uint64_t address) const {
  for (const MappedModule& mapping : space().modules) {
    for (const Elf64_Phdr& segment : mapping.module->elf().segments()) {
      if (segment.p_type == PT_LOAD && address - mapping.bias - segment.p_vaddr < segment.p_memsz) {
        return {Place::kGlobal, mapping.module, address - mapping.bias};
      }
    }
  }
  for (const Regions* regions : {&space().blocks, &space().mappings}) {
    const auto found = Holding(*regions, address);
    if (found == regions->end()) continue;
    const auto& [start, region] = *found;
    Place place{region.kind,   nullptr,      0, address - start, region.size, region.made,
                region.thread, region.stride};
    if (const MappedModule* mapping = FindMapping(space().modules, region.caller)) {
      place.module = mapping->module;
      place.origin = region.caller - mapping->bias;
    }
    return place;
  }
  return {};
}

}  // namespace samerun
