#include "enforce/runtime/lifecycle.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "enforce/runtime/files.h"
#include "enforce/runtime/futexes.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/lanes.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"
#include "enforce/search/agent/search.h"

namespace samerun::agent {
namespace {

// By process slot, because a vfork child shares this memory with its parent.
std::array<Lane, kMaxProcesses> lanes;
// By tid: where that thread was last found, so that a signal costs no search of the idle ones.
std::array<std::uint16_t, kMaxThreads> likely_slots;

void FinishProcess(int wait_status) {
  if (control.searching) search::EndProcess(wait_status);
  FlushReplies();
  for (Thread& thread : ThisProcess().threads) {
    state.matcher.EndRequest(thread.cursor);
    // Only another process could still want a lock that these hold.
    if (state.processes.touched().size() > 1) ReleaseRobustLocks(thread);
  }
  control.leaving = true;
  if (!Journaling()) return;
  journal::Fold(wait_status);
  journal::VerifyMemory();
  journal::Begin(Tag::kExit);
  journal::Verify(Divergence::kPath);
  journal::EndLast();
}

[[noreturn]] void EndBySignal(int signal) {
  FinishProcess(signal);
  // A replay dumps no core; the supervisor knows the status from the recording.
  if (!Replaying()) RaiseInKernel(signal);
  for (;;) Raw(SYS_exit_group, 128 + signal);
}

}  // namespace

Thread* NewThread(Process& process) {
  Thread* thread = state.threads.Allocate();
  if (thread == nullptr) return nullptr;
  thread->id = ThreadId{++state.last_thread_id};
  // Tids repeat only after a thousand million threads; a robust futex has no room for more.
  thread->tid = kFirstVirtualTid + static_cast<int>(state.last_thread_id % 1'000'000'000);
  thread->process = &process;
  thread->process_slot = state.processes.SlotOf(process);
  process.threads.PushBack(*thread);
  state.matcher.BeginThread(thread->cursor);
  control.cpu_time[state.threads.SlotOf(*thread)] = 0;
  return thread;
}

void RemoveThread(Thread& thread) {
  state.matcher.EndRequest(thread.cursor);
  DiscardSignals(*thread.process, &thread, ~SignalSet{0});
  NoteBack(thread);
  if (thread.wait == Wait::kLane) WakeAll(state.awaiting_lane);
  Unschedule(thread);
  thread.process->threads.Remove(thread);
  state.threads.Free(thread);
}

Thread* FindThread(int tid) {
  if (tid == 0) return nullptr;
  if (state.current != nullptr && Self().tid == tid) return &Self();
  std::uint16_t& slot = likely_slots[Word(tid) % likely_slots.size()];
  if (state.threads[slot].tid == tid) return &state.threads[slot];
  for (Thread& thread : state.threads.touched()) {
    if (thread.tid != tid) continue;
    slot = state.threads.SlotOf(thread);
    return &thread;
  }
  return nullptr;
}

Process* FindProcess(int pid) {
  for (Process& process : state.processes.touched()) {
    if (process.pid == pid && pid != 0) return &process;
  }
  return nullptr;
}

long NameThread(Thread& thread, GuestPtr<char> name, std::uint64_t size) {
  thread.name = {};
  for (std::uint64_t i = 0; i < std::min(size, thread.name.size() - 1); ++i) {
    if (!(name + i).Load(thread.name[i])) return -EFAULT;
    if (thread.name[i] == '\0') break;
  }
  if (thread.tid == ThisProcess().pid)
    PassWith(MakeCall(SYS_prctl, PR_SET_NAME, thread.name.data()), {});
  return 0;
}

void BecomeLane(std::uint32_t process_slot, bool borrowed) {
  Lane& lane = lanes[process_slot];
  lane.process = &state.processes[process_slot];
  lane.process_slot = process_slot;
  lane.borrowed = borrowed;
  lane.on_site =
      state.lanes > 1 || control.lane_learning.active ? OnSiteWithLanes : samerun_on_site;
  EnterLane(lane);
}

void EndThread(int status) {
  Thread& self = Self();
  if (ThisProcess().threads.size() == 1) EndProcess(status);
  ReleaseRobustLocks(self);
  if (self.clear_tid != 0 && GuestPtr<int>(self.clear_tid).Store(0)) WakeFutex(self.clear_tid);
  RetargetSignals(~self.mask);
  Thread last = self;
  RemoveThread(self);
  LeaveForGood(last);
}

void EndProcess(int status) {
  FinishProcess(W_EXITCODE(status & 0xff, 0));
  for (;;) Raw(SYS_exit_group, status);
}

void DieBySignal(int signal) {
  FlushReplies();
  Ask(Request::kCrash, signal);
  EndBySignal(signal);
}

void EndDeadlock() { EndBySignal(SIGABRT); }

void RaiseInKernel(int signal) {
  const SignalAction action{};
  Raw(SYS_rt_sigaction, signal, &action, nullptr, sizeof(SignalSet));
  control.passing_signal = signal;
  Raw(SYS_tkill, Raw(SYS_gettid), signal);
  control.passing_signal = 0;
}

void ForgetProcess(Process& process) {
  for (Thread& thread : process.threads) RemoveThread(thread);
  DiscardSignals(process, nullptr, ~SignalSet{0});
  for (int fd = 0; fd < static_cast<int>(process.descriptor_end); ++fd) DropDescriptor(process, fd);
  for (Process& other : state.processes.touched()) {
    if (other.parent == &process) other.parent = nullptr;
  }
  WakeAll(process.vfork_parent);
  state.processes.Free(process);
}

void BuryProcess(Process& process, int status) {
  if (Replaying()) Ask(Request::kKill, state.processes.SlotOf(process));
  if (WIFEXITED(status)) {
    PostChildSignal(process, CLD_EXITED, WEXITSTATUS(status));
  } else {
    PostChildSignal(process, WCOREDUMP(status) ? CLD_DUMPED : CLD_KILLED, WTERMSIG(status));
  }
  ForgetProcess(process);
}

}  // namespace samerun::agent
