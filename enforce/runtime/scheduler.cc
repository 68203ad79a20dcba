#include "enforce/runtime/scheduler.h"

#include <linux/futex.h>

#include <algorithm>

#include "enforce/runtime/admission.h"
#include "enforce/runtime/code_map.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/guards.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/steering.h"
#include "enforce/runtime/switch_log.h"

namespace samerun::agent {
namespace {

constexpr std::uint64_t kSlicePoints = 2048;
// A window that does not go quiescent ends after so much, or a livelock would shut input out.
constexpr std::uint64_t kWindowPoints = 8192;
constexpr std::uint32_t kWindowSwitches = 256;
constexpr std::uint32_t kPausesPerYield = 32;

void Dequeue(Thread& thread) {
  if (thread.queue != nullptr) thread.queue->Remove(thread);
  thread.queue = nullptr;
}

void Enqueue(Thread& thread, ThreadQueue& queue) {
  queue.PushBack(thread);
  thread.queue = &queue;
}

void StartSlice() {
  state.slice_end = state.points + kSlicePoints;
  state.next_decision = std::min(state.slice_end, state.window_end);
}

// Sleeps until this process holds the turn. False if that is because the last holder died.
bool AwaitTurn() {
  std::atomic<std::uint32_t>& turn = control.turn[ThisLane().process_slot];
  while (turn.exchange(0) == 0) Raw(SYS_futex, &turn, FUTEX_WAIT, 0, nullptr);
  return !control.orphaned.exchange(false);
}

void PassTurn(std::uint32_t process_slot) {
  FlushReplies();
  control.holder = process_slot;
  control.turn[process_slot] = 1;
  Raw(SYS_futex, &control.turn[process_slot], FUTEX_WAKE, 1);
}

Thread& NextByDefaultRule() {
  if (state.switches >= kWindowSwitches && !state.runnable.empty()) Admit(Admission::kNow);
  for (;; Admit(Admission::kWait)) {
    if (!state.guards.waiters.empty()) ReviewGuards();
    if (!state.runnable.empty()) break;
  }
  return *state.runnable.front();
}

// Takes over from a holder that died.
Thread& NextAfterDeath() {
  state.current = nullptr;
  TakeMessages();
  return NextByDefaultRule();
}

// Makes `next` the running thread. Returns the context that this lane should run, once that or a
// later choice falls to this process.
Context& Dispatch(Thread* next) {
  for (;;) {
    if (control.switch_log.active) LogSwitch(*next);
    Dequeue(*next);
    state.current = next;
    state.current_slot = state.threads.SlotOf(*next);
    ++state.switches;
    StartSlice();
    if (next->process == ThisLane().process) break;
    PassTurn(next->process_slot);
    if (AwaitTurn()) break;
    next = &NextAfterDeath();
  }
  ResumeCpuClock();
  return ContextOf(Self());
}

// Returns when the calling thread is chosen again.
void RunInstead(Thread& next) {
  Context& context = Dispatch(&next);
  if (&context != ThisLane().context) SwitchContext(context);
}

Thread* ThreadWithId(ThreadId id) {
  for (Thread& thread : state.threads.touched()) {
    if (thread.id == id) return &thread;
  }
  return nullptr;
}

Thread* NextByStoredOrder(const Thread& from, std::uint32_t blocked) {
  const ThreadId id = state.order.Next(from.id, from.steps, from.last_step_key, blocked);
  if (id == ThreadId::kNone) return nullptr;
  Thread* next = ThreadWithId(id);
  if (next == nullptr) state.order.Abandon();
  return next;
}

// The thread that a policy wants to run after `from`, now runnable; null for the default rule.
// `blocked` is as in a Departure.
Thread* NextByPolicy(const Thread& from, std::uint32_t blocked) {
  Thread* next = state.order.active() ? NextByStoredOrder(from, blocked)
                 : state.steered      ? Steer(from, blocked != 0)
                                      : nullptr;
  if (next == nullptr) return nullptr;
  if (next->heap_place != 0) ExpireEarly(*next);
  if (next->queue != &state.runnable) {
    state.order.Abandon();
    return nullptr;
  }
  state.departures.PushBack({from.id, next->id, from.steps, from.last_step_key, blocked});
  return next;
}

Thread& NextAfterBlocking(Thread& from) {
  Thread* next = NextByPolicy(from, ++from.blocks);
  return next != nullptr ? *next : NextByDefaultRule();
}

// Sends the running thread to the back of the queue.
void StepAside(Thread* next) {
  PauseCpuClock(Self());
  Enqueue(Self(), state.runnable);
  RunInstead(next != nullptr ? *next : NextAfterBlocking(Self()));
}

// The supervisor saw somebody kept waiting, or a recording says that it did.
void ServeUrgentRequest() {
  control.urgent = false;
  journal::BeginAsync(Tag::kUrgent);
  const bool out_of_patience = journal::Number(Word(control.out_of_patience.load())) != 0;
  journal::End();
  if (out_of_patience) GoByRealTime();
  NoteLongStep();
  Admit(Admission::kNow);
  if (!state.runnable.empty()) {
    ++state.preemptions;
    state.matcher.NotePreempted(Self().cursor);
  }
  Preempt();
}

}  // namespace

void Unschedule(Thread& thread) {
  Dequeue(thread);
  if (thread.heap_place != 0) state.timers.Remove(thread);
  DropWatches(thread);
}

void Wake(Thread& thread, WakeReason reason) {
  Unschedule(thread);
  thread.wait = Wait::kNone;
  thread.wake_reason = reason;
  Enqueue(thread, state.runnable);
  state.idle_yields = 0;
}

void WakeAll(ThreadQueue& queue) {
  while (!queue.empty()) Wake(*queue.front());
}

WakeReason Block(Wait wait, ThreadQueue* queue, const Deadline& deadline) {
  Thread& self = Self();
  if (self.signalled && wait < Wait::kDisk) {
    DropWatches(self);
    return WakeReason::kSignal;
  }
  PauseCpuClock(self);
  self.wait = wait;
  self.pauses = 0;
  state.idle_yields = 0;
  if (queue != nullptr) Enqueue(self, *queue);
  if (state.real_time ? deadline.real != kNever : deadline.logical != kNever) {
    self.real_due = deadline.real;
    self.due = state.real_time ? deadline.real : deadline.logical;
    self.timer_serial = ++state.timer_serial;
    state.timers.Push(self);
  }
  RunInstead(NextAfterBlocking(self));
  return self.wake_reason;
}

void LeaveForGood(Thread& last) {
  state.current = nullptr;
  StartContext(Dispatch(&NextAfterBlocking(last)));
}

void JoinSchedule() { StartContext(AwaitTurn() ? ContextOf(Self()) : Dispatch(&NextAfterDeath())); }

void Preempt() {
  if (state.runnable.empty()) {
    StartSlice();
  } else {
    StepAside(nullptr);
  }
}

void Yield() {
  // When every runnable thread only waits, the guest is as good as quiescent.
  if (++state.idle_yields > state.runnable.size()) Admit(Admission::kNow);
  Preempt();
}

void Pause() {
  if (++Self().pauses % kPausesPerYield == 0) Yield();
}

void SpendPoints(std::uint64_t points) {
  state.slice_end -= std::min(points, state.slice_end);
  state.window_end -= std::min(points, state.window_end);
  state.next_decision = std::min(state.slice_end, state.window_end);
}

void StartWindowBudget() {
  state.switches = 0;
  state.idle_yields = 0;
  state.window_end = state.points + kWindowPoints;
  state.next_decision = std::min(state.slice_end, state.window_end);
}

void DecideAtPoint() {
  if (Replaying() ? journal::AsyncIsDue(Tag::kUrgent) : control.urgent.load()) {
    ServeUrgentRequest();
    return;
  }
  if (control.next_async_point != 0 &&
      control.next_async_point < journal::AsyncPosition(state.points, Tag::kUrgent)) {
    journal::Diverge(Divergence::kPosition, control.next_async_point / 2 - 1, state.points);
  }
  if (state.points >= state.window_end) Admit(Admission::kNow);
  if (state.points >= state.slice_end) Preempt();
}

void TakeStep(Operation operation, std::uint64_t address, std::uint64_t object) {
  Thread& self = Self();
  const Step step{SiteAt(address), operation};
  const std::uint64_t key = KeyOf(step);
  ++self.steps;
  self.blocks = 0;
  self.last_step_key = key;
  self.last_operation = operation;
  self.last_object = object;
  // Yields, sleeps and accesses repeat with timing, so they are no part of a path.
  if (operation <= Operation::kFutex) {
    ++state.sync_operations;
    state.order_digest = Mix(state.order_digest, key + Word(self.id));
    state.matcher.Follow(self.cursor, step, key);
  }
  if (Thread* next = NextByPolicy(self, 0)) StepAside(next);
}

}  // namespace samerun::agent
