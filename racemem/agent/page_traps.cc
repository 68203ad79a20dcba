#include "racemem/agent/page_traps.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "enforce/runtime/mappings.h"
#include "racemem/agent/x86_64/cpu.h"
#include "racemem/trace_format.h"

namespace samerun::agent::page_traps {
namespace {

using Owner = std::uint16_t;  // A thread's id, or one of these two.
constexpr Owner kNobody = 0;
constexpr Owner kEverybody = UINT16_MAX;
constexpr int kOpen = PROT_READ | PROT_WRITE;
constexpr std::uint64_t kReadAhead = 8 * kPageSize;
// A thread with no key has its pages opened and closed at each switch. It gives up a run of pages
// once it has had more turns than this for each page in it.
constexpr std::uint64_t kTurnsPerPage = 64;
constexpr std::uint64_t kOwners = kCacheData;  // No code cache is in use.
constexpr std::uint64_t kOwnersSize = kPageTableSize * sizeof(Owner);

PageRanges watched;
PageRanges runs;  // The pages of owners that have no key.
std::uint32_t watched_slot;
Owner running;
FixedVector<int, kMaxKeys> keys;
FixedVector<Owner, kMaxKeys> key_holders;
std::array<std::uint32_t, kEverybody + 1> turns;
std::uint64_t program_break;

Owner& OwnerOf(std::uint64_t page) { return reinterpret_cast<Owner*>(kOwners)[PageIndex(page)]; }

// Calls `visit` once for each entry of the page tables that the range covers.
template <typename Visit>
void ForEachPage(std::uint64_t start, std::uint64_t end, Visit visit) {
  end = std::min(end, start + kPageTableSize * kPageSize);
  for (std::uint64_t page = start; page < end; page += kPageSize) visit(page);
}

void MarkShared(std::uint64_t page) { samerun_world.observation.shared_pages[PageIndex(page)] = 1; }

int KeyOf(Owner owner) {
  const Owner* holder = std::ranges::find(key_holders, owner);
  return holder != key_holders.end() ? keys[holder - key_holders.begin()] : 0;
}

void Protect(std::uint64_t start, std::uint64_t end, int protection, int key = 0) {
  const long result = keys.empty() ? Raw(SYS_mprotect, start, end - start, protection)
                                   : Raw(SYS_pkey_mprotect, start, end - start, protection, key);
  if (Failed(result)) Fail("cannot protect the guest's pages; raise vm.max_map_count");
}

void Add(PageRanges& ranges, const PageRange& added) {
  for (PageRange& range : ranges) {
    if (range.owner != added.owner || (range.end != added.start && range.start != added.end)) {
      continue;
    }
    range = {std::min(range.start, added.start), std::max(range.end, added.end), range.owner};
    return;
  }
  if (!ranges.PushBack(added)) Fail("the guest's memory is in too many pieces");
}

void Cut(PageRanges& ranges, std::uint64_t start, std::uint64_t end) {
  for (std::uint32_t i = ranges.size(); i-- > 0;) {
    const PageRange range = ranges[i];
    if (range.start >= end || range.end <= start) continue;
    ranges[i].end = std::max(start, range.start);
    if (range.end > end) Add(ranges, {end, range.end, range.owner});
  }
  ranges.EraseIf([](const PageRange& range) { return range.start == range.end; });
}

void Share(std::uint64_t start, std::uint64_t end) {
  ForEachPage(start, end, [](std::uint64_t page) {
    OwnerOf(page) = kEverybody;
    MarkShared(page);
  });
  Protect(start, end, kOpen);
}

void Unwatch(std::uint64_t start, std::uint64_t end) {
  Cut(watched, start, end);
  Cut(runs, start, end);
}

// The guest has given the range this protection.
void Rewatch(std::uint64_t start, std::uint64_t end, int protection) {
  Unwatch(start, end);
  if (protection == kOpen && SharedMappingAt(start) == nullptr) {
    Add(watched, {start, end, kNobody});
    return Protect(start, end, PROT_NONE);
  }
  if (!keys.empty()) Protect(start, end, protection & (kOpen | PROT_EXEC));
  // What happens to these from now on goes unseen.
  ForEachPage(start, end, [protection](std::uint64_t page) {
    if (OwnerOf(page) != kNobody || (protection & PROT_WRITE) != 0) MarkShared(page);
  });
}

void Forget(std::uint64_t start, std::uint64_t end) {
  Unwatch(start, end);
  ForEachPage(start, end, [](std::uint64_t page) {
    if (OwnerOf(page) != kNobody) OwnerOf(page) = kNobody;
  });
}

void StartWatching() {
  Raw(SYS_mmap, kOwners, kOwnersSize, kOpen,
      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
  while (samerun_world.observation.use_keys && !keys.full()) {
    const long key = Raw(SYS_pkey_alloc, 0, 0);
    if (Failed(key)) break;
    keys.PushBack(static_cast<int>(key));
  }
  Ask(Request::kObserve, ObserverRequest::kListMemory, &watched);
  for (const PageRange& range : watched) Protect(range.start, range.end, PROT_NONE);
  watched_slot = ThisLane().process_slot;
  OnSwitch();
}

void StopWatching() {
  for (const PageRange& range : watched) Protect(range.start, range.end, kOpen);
  watched.Truncate(0);
  runs.Truncate(0);
  key_holders.Truncate(0);
  watched_slot = running = 0;
}

void AfterRemap(const Call& call, std::uint64_t start) {
  const std::uint64_t end = start + PageCeiling(call[2]);
  if (SharedMappingAt(start) != nullptr) return ForEachPage(start, end, MarkShared);
  if (watched_slot == 0) return;
  if (start != call[0]) Forget(start, end);
  Rewatch(start, end, kOpen);
}

}  // namespace

void BeforeSyscall(const Call& call) {
  if (call.number != SYS_mremap || watched_slot == 0) return;
  // The kernel moves only what is one mapping.
  const std::uint64_t end = call[0] + PageCeiling(call[1]);
  for (const PageRange& range : watched) {
    if (range.start < end && range.end > call[0]) {
      Protect(std::max(range.start, call[0]), std::min(range.end, end), kOpen);
    }
  }
  Unwatch(call[0], end);
}

void AfterSyscall(const Call& call, long result) {
  if (Failed(result)) return;
  const std::uint64_t start = call.number == SYS_mmap ? result : call[0];
  const std::uint64_t end = start + PageCeiling(call[1]);
  if (call.number == SYS_mmap || call.number == SYS_shmat) {
    const SharedMapping* shared = SharedMappingAt(result);
    if (shared != nullptr) ForEachPage(shared->start, shared->end, MarkShared);
  }
  if (call.number == SYS_mremap) return AfterRemap(call, result);
  if (call.number == SYS_brk) {
    const std::uint64_t old = std::exchange(program_break, PageCeiling(result));
    if (watched_slot == 0 || old == 0) return;
    if (program_break > old) Rewatch(old, program_break, kOpen);
    if (program_break < old) Forget(program_break, old);
  }
  if (watched_slot == 0) {
    if (call.number == SYS_clone && (call[0] & CLONE_THREAD) != 0) StartWatching();
    return;
  }
  if (call.number == SYS_mmap || call.number == SYS_munmap) Forget(start, end);
  if (call.number == SYS_mmap || call.number == SYS_mprotect) Rewatch(start, end, call.Int(2));
}

void OnSwitch() {
  if (watched_slot == 0 || ThisLane().borrowed) return;
  if (watched_slot != ThisLane().process_slot) return StopWatching();  // A child has one thread.
  const auto next = static_cast<Owner>(std::min<std::uint64_t>(Word(Self().id), kEverybody));
  if (next == running) return;
  if (key_holders.size() < keys.size() && KeyOf(next) == 0) key_holders.PushBack(next);
  if (!keys.empty()) OpenOnlyKey(KeyOf(next));
  const std::uint64_t smallest = ++turns[next] / kTurnsPerPage * kPageSize;
  runs.EraseIf([next, smallest](const PageRange& run) {
    const bool gives_up = run.owner == next && run.end - run.start < smallest;
    if (gives_up) {
      Share(run.start, run.end);
    } else if (run.owner == next || run.owner == running) {
      Protect(run.start, run.end, run.owner == next ? kOpen : PROT_NONE);
    }
    return gives_up;
  });
  running = next;
}

bool OnTrap(std::uint64_t address) {
  const std::uint64_t page = PageFloor(address);
  const PageRange* range = std::ranges::find_if(
      watched, [page](const PageRange& other) { return page >= other.start && page < other.end; });
  if (range == watched.end()) return false;
  const Owner owner = OwnerOf(page);
  const bool keyless = KeyOf(running) == 0;
  std::uint64_t end = page + kPageSize;
  if ((owner != kNobody && owner != running) || running == kEverybody ||
      (keyless && runs.size() > kMaxPageRanges / 2)) {
    Cut(runs, page, end);
    Share(page, end);
    return true;
  }
  // One that is filling memory gets the next pages too.
  const std::uint64_t limit = std::min(range->end, page + kReadAhead);
  while (OwnerOf(page - kPageSize) == running && end < limit && OwnerOf(end) == kNobody) {
    end += kPageSize;
  }
  ForEachPage(page, end, [](std::uint64_t taken) { OwnerOf(taken) = running; });
  if (keyless) Add(runs, {page, end, running});
  Protect(page, end, kOpen, KeyOf(running));
  return true;
}

}  // namespace samerun::agent::page_traps
