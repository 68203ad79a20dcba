#include "enforce/search/agent/search.h"

#include <elf.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>

#include <algorithm>

#include "enforce/patch/sync_tag.h"
#include "enforce/runtime/clock.h"
#include "enforce/runtime/code_map.h"
#include "enforce/search/agent/calls.h"
#include "enforce/search/agent/rewind.h"
#include "enforce/search/agent/snapshot.h"
#include "enforce/search/agent/state_hash.h"

namespace samerun::agent::search {
namespace {

// The word that the last chosen step was about to use, and what it held.
struct Watched {
  GuestPtr<std::uint64_t> word{0};
  std::uint64_t before = 0;
};
Watched watched;

void TellWatchedWord(Guide& guide) {
  std::uint64_t after = 0;
  if (watched.word && watched.word.Load(after)) guide.NoteWord(watched.before, after);
  watched = {};
}

void Watch(const Thread& chosen) {
  const GuestPtr<std::uint64_t> word(chosen.location / 8 * 8);
  if (chosen.last_operation == Operation::kAccess && chosen.process == &ThisProcess() && word &&
      word.Load(watched.before)) {
    watched.word = word;
  }
}

[[noreturn]] void EndLaunch() {
  for (;;) Ask(Request::kSearch, SearchRequest::kEndLaunch);
}

void BeginRun() {
  Job& job = ThisJob();
  job.deadlocked = false;
  watched = {};
  for (;;) {
    const Searcher::Begun begun = job.searcher.BeginRun(TheBoard().frontier, control.search_job);
    if (begun == Searcher::Begun::kRun) return;
    if (begun == Searcher::Begun::kDone) EndLaunch();
    const timespec moment = ToTimespec(kMillisecond / 5);
    Raw(SYS_nanosleep, &moment, nullptr);
  }
}

[[noreturn]] void EndRun(const Ending& ending) {
  Job& job = ThisJob();
  job.searcher.EndRun(ending, state.departures, TheBoard().frontier);
  if (job.searcher.done || !UndoCalls()) EndLaunch();
  job.rewound = true;
  ForgetPlaces();
  BeginRun();
  RestoreSnapshot();
}

// The C library makes its stack guard of these bytes. Workers can share states only if it is equal.
void FixRandomBytes(const std::uint64_t* stack) {
  stack += stack[0] + 2;  // Past the arguments.
  while (*stack++ != 0) {
  }
  for (; stack[0] != AT_NULL; stack += 2) {
    if (stack[0] == AT_RANDOM)
      GuestPtr<std::array<std::uint64_t, 2>>(stack[1]).Store({Mix(0, 1), Mix(0, 2)});
  }
}

// Later runs make the call again, and count its point then.
void SnapshotBeforeCall() {
  Frame frame = ThisFrame();
  frame.JumpTo(frame.site->address);
  --state.points;
  TakeSnapshot(frame);
  ++state.points;
}

bool IsAlone() {
  return ThisProcess().threads.size() == 1 && state.processes.touched().size() == 1;
}

bool MayGiveUp(const SiteDescriptor& site) {
  return site.kind == SiteKind::kSyncCall && (site.tag & kMayGiveUp) != 0;
}

// Whether the thread stands before a mutex that another holds.
bool WouldWait(const Thread& thread) {
  pthread_mutex_t mutex{};
  return thread.last_operation == Operation::kMutexLock && thread.blocks == 0 &&
         thread.process == &ThisProcess() &&
         GuestPtr<pthread_mutex_t>(thread.last_object).Load(mutex) &&
         (mutex.__data.__lock & FUTEX_TID_MASK) != 0 && mutex.__data.__owner != 0 &&
         mutex.__data.__owner != thread.tid;
}

void NoteSharing(const Call& call) {
  const Sharing sharing = IsAlone() ? Sharing::kNone : SharingOf(call);
  if (sharing == Sharing::kNone) return;
  Job& job = ThisJob();
  job.changes_kernel = job.changes_kernel || sharing == Sharing::kChanges;
  const Site site = SiteAt(ThisFrame().site->address);
  if (site.module != ModuleId{} && std::ranges::find(job.calls, site) == job.calls.end())
    job.calls.PushBack(site);
}

bool SetsKernelTimer(int number) {
  return number == SYS_alarm || number == SYS_setitimer || number == SYS_timer_settime ||
         number == SYS_timerfd_settime;
}

}  // namespace

void Boot(bool first) {
  constexpr int kFlags = MAP_FIXED | MAP_NORESERVE;
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  if (Failed(Raw(SYS_mmap, kBoardAddress, sizeof(Board), kAccess, kFlags | MAP_SHARED,
                 OwnFd(kFilesFd), 0)) ||
      Failed(Raw(SYS_mmap, kSnapshotAddress, kSearchRange.end - kSnapshotAddress, kAccess,
                 kFlags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    Fail("there is no room for the search; raise the limit on address space with ulimit -v");
  }
  // One write to a huge page would make 512 pages to restore.
  Raw(SYS_prctl, PR_SET_THP_DISABLE, 1, 0, 0, 0);
  FixRandomBytes(reinterpret_cast<const std::uint64_t*>(control.boot.stack_pointer));
  state.steered = true;
  if (OwnsSnapshot()) DropSnapshot();
  if (first) BeginRun();
}

bool ReachStep(const Thread& from) {
  if (state.last_thread_id > 1) return true;
  if (from.last_operation == Operation::kCreate && from.blocks == 0 &&
      ThisJob().rewinding != Rewinding::kNever) {
    TakeSnapshot(ThisFrame());
  }
  return false;
}

std::uint32_t Choose(const Decision& decision, Thread* const* threads) {
  Job& job = ThisJob();
  Searcher& searcher = job.searcher;
  if (decision.moment == Moment::kStep && MayGiveUp(*ThisFrame().site))
    searcher.saw_giving_up = true;
  if (searcher.exhaustive()) {
    NotePlace(decision);
    for (std::size_t i = 0; i < decision.candidates.size(); ++i)
      searcher.would_wait[i] = WouldWait(*threads[i]);
  }
  TellWatchedWord(searcher.guide);
  const std::uint64_t hash = searcher.WantsState(decision) ? HashState(decision) : 0;
  const std::uint32_t choice = searcher.Choose(decision, IsAlone(), hash, TheBoard().frontier);
  if (hash != 0) IgnoreFaultsSoFar();
  if (choice == Searcher::kAbandon) EndRun({Ending::kAbandoned, 0});
  if (choice == Searcher::kHung) EndRun({Ending::kHang, Ending::kSteps});
  if (searcher.guided()) Watch(*threads[choice]);
  if (choice != 0 && job.narrates) {
    Ask(Request::kSearch, SearchRequest::kNarrate, decision.moment, decision.from.id,
        state.threads.SlotOf(*threads[choice]), Preempts(decision, choice));
  }
  return choice;
}

long Perform(const Call& call, long (*perform)(const Call&)) {
  if (SetsKernelTimer(call.number) && control.virtual_clock.on) EndRun({Ending::kKernelTimer, 0});
  // This is how malloc gets the key with which it marks free blocks. It must not tell states apart.
  if (call.number == SYS_getrandom && call[1] == sizeof(std::uint64_t) &&
      call.Int(2) == GRND_NONBLOCK && ThisJob().searcher.exhaustive()) {
    return call.Ptr<std::uint64_t>(0).Return(Mix(0, 3), sizeof(std::uint64_t));
  }
  NoteSharing(call);
  if (state.last_thread_id == 1 && CallsForSnapshot(call, ThisJob().rewinding))
    SnapshotBeforeCall();
  return HasSnapshot() ? PerformUndoably(call, perform) : perform(call);
}

void EndProcess(int wait_status) {
  if (ThisJob().deadlocked) EndRun({Ending::kDeadlock, 0});
  if (!OwnsSnapshot()) return;
  EndRun(Ending::FromStatus(wait_status));
}

}  // namespace samerun::agent::search
