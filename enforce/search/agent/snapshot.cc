#include "enforce/search/agent/snapshot.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>

#include "enforce/search/agent/rewind.h"
#include "enforce/search/agent/search.h"

namespace samerun::agent::search {
namespace {

using Page = std::array<std::uint64_t, kPageSize / sizeof(std::uint64_t)>;

struct Snapshot {
  Context context;
  std::uint64_t countdown;
  std::int64_t skew;
  std::int64_t faults;
  FixedVector<std::uint64_t, kMaxRestoredPages> addresses;
  std::array<std::uint16_t, 2UL * kMaxRestoredPages> slots;  // A hash table of indices plus one.
  alignas(kPageSize) Page scratch;
  std::array<Page, kMaxRestoredPages> pages;
};
static_assert(kSnapshotAddress + sizeof(Snapshot) <= kSearchRange.end);

Snapshot& TheSnapshot() { return *reinterpret_cast<Snapshot*>(kSnapshotAddress); }
Page& PageAt(std::uint64_t address) { return *reinterpret_cast<Page*>(address); }
void CopyPage(Page& to, const Page& from) { samerun_copy(&to, &from, sizeof to); }

std::int64_t CountFaults() {
  rusage usage{};
  Raw(SYS_getrusage, RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

std::uint16_t& SlotFor(std::uint64_t address) {
  Snapshot& snapshot = TheSnapshot();
  // Neighbouring pages get neighbouring slots, so that the table itself touches few pages.
  for (std::uint64_t at = address / kPageSize * 3;; ++at) {
    std::uint16_t& slot = snapshot.slots[at % snapshot.slots.size()];
    if (slot == 0 || snapshot.addresses[slot - 1] == address) return slot;
  }
}

// Where the content of a page that is new goes; null for one that is known, or if there is no room.
Page* Track(std::uint64_t address) {
  Snapshot& snapshot = TheSnapshot();
  std::uint16_t& slot = SlotFor(address);
  if (slot != 0) return nullptr;
  if (!snapshot.addresses.PushBack(address)) {
    DropSnapshot();
    return nullptr;
  }
  slot = snapshot.addresses.size();
  return &snapshot.pages[slot - 1];
}

// `unchanged` says that the guest is as at the snapshot. Otherwise, a page of State that is new was
// zeros then, and one of the guest's was what the kernel gives for a page that is discarded.
void TrackPages(bool unchanged) {
  if (Ask(Request::kSearch, SearchRequest::kListPages) == 0) return DropSnapshot();
  Page& scratch = TheSnapshot().scratch;
  for (const std::uint64_t address : ThisJob().pages) {
    Page* const original = unchanged || !IsTransient(address) ? Track(address) : nullptr;
    if (original == nullptr) continue;
    if (!unchanged) {
      CopyPage(scratch, PageAt(address));
      Raw(SYS_madvise, address, kPageSize, MADV_DONTNEED);
    }
    CopyPage(*original, PageAt(address));
    if (!unchanged) CopyPage(PageAt(address), scratch);
  }
  const int world = OwnFd(kWorldFd);
  long offset = static_cast<long>(Word(&state) - kWorldAddress);
  while (!Failed(offset = Raw(SYS_lseek, world, offset, SEEK_DATA))) {
    for (const long end = Raw(SYS_lseek, world, offset, SEEK_HOLE); offset < end;
         offset += kPageSize) {
      Page* const original = Track(kWorldAddress + offset);
      if (original != nullptr && unchanged) CopyPage(*original, PageAt(kWorldAddress + offset));
    }
  }
  IgnoreFaultsSoFar();
}

}  // namespace

bool OwnsSnapshot() { return ThisProcess().pid == setup.pid; }
bool HasSnapshot() { return ThisJob().has_snapshot; }
void DropSnapshot() { ThisJob().has_snapshot = false; }
void IgnoreFaultsSoFar() { TheSnapshot().faults = CountFaults(); }
void ForgetPageList() { TheSnapshot().faults = -1; }
std::uint64_t OriginalStackPointer() { return TheSnapshot().context.frame.stack_pointer(); }

const std::uint64_t* OriginalOf(std::uint64_t page) {
  const std::uint16_t slot = SlotFor(page);
  return slot != 0 ? TheSnapshot().pages[slot - 1].data() : nullptr;
}

void TakeSnapshot(const Frame& frame) {
  Snapshot& snapshot = TheSnapshot();
  // Only the first try counts, and a file that is being polled has state in the kernel.
  if (!snapshot.addresses.empty() || state.registered_files != 0) return;
  ThisJob().has_snapshot = true;
  CloneContext(snapshot.context);
  snapshot.context.frame = frame;
  snapshot.countdown = ThisLane().countdown;
  snapshot.skew = control.virtual_clock.skew;
  TrackPages(true);
  if (ThisJob().shares_memory) DropSnapshot();
  NoteOriginalState();
}

bool TrackNewPages() {
  if (HasSnapshot() && CountFaults() != TheSnapshot().faults) TrackPages(false);
  return HasSnapshot();
}

void RestoreSnapshot() {
  Snapshot& snapshot = TheSnapshot();
  for (std::uint32_t i = 0; i < snapshot.addresses.size(); ++i) {
    CopyPage(PageAt(snapshot.addresses[i]), snapshot.pages[i]);
  }
  ThisLane().countdown = snapshot.countdown;
  control.virtual_clock.skew = snapshot.skew;
  control.urgent = control.out_of_patience = false;
  Context& context = ContextOf(Self());
  InitializeContext(context, 0, 0);
  context.frame = snapshot.context.frame;
  context.fs_base = snapshot.context.fs_base;
  context.vector_state = snapshot.context.vector_state;
  StartContext(context);
}

}  // namespace samerun::agent::search
