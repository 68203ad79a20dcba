#include "enforce/runtime/lanes.h"

#include <algorithm>

#include "enforce/runtime/code_map.h"
#include "enforce/runtime/helpers.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"
#include "enforce/runtime/step_timer.h"
#include "enforce/x86_64/callers.h"

namespace samerun::agent {
namespace {

// How long a step may overrun, beyond a multiple of its cost, before it is taken for a spin loop.
constexpr std::int64_t kOverrunFactor = 8;
constexpr std::int64_t kOverrun = kSecond;
constexpr std::int64_t kOverrunWithClients = 20 * kMillisecond;
constexpr std::int64_t kOverrunWithSignal = 50 * kMillisecond;

// On the first lane, the watchdog would take a much longer step for a stuck thread.
constexpr std::int64_t kLongestInPlace = kMillisecond;

// Whether the thread is still inside the call with which its step began.
bool InCall(const Thread& self, Frame& frame) {
  std::uint64_t word = 0;
  return frame.stack_pointer() <= self.step.call_stack_pointer &&
         GuestPtr<std::uint64_t>(self.step.call_stack_pointer).Load(word) && word == self.step.exit;
}

// A step begins at a site, but its thread keeps the turn until the site's own work is done: past
// the instruction, or back from the pthread function.
void BeginStep(Thread& self, Frame& frame, const SiteDescriptor& site) {
  StepInProgress& step = self.step;
  const bool is_call = site.kind == SiteKind::kSyncCall;
  if (!is_call && InCall(self, frame)) return;
  if (control.lane_learning.active && step.time != 0) {
    control.costs.Observe(step.history.keys(), step.time,
                          step.exit != 0 ? SiteAt(step.exit) : Site{});
  }
  const bool is_access = site.kind == SiteKind::kAccess || site.kind == SiteKind::kAtomic;
  step.exit = is_call ? frame.return_address() : is_access ? site.address + site.length : 0;
  // An access may be a call, as of memcpy, and pass other sites before it is done.
  step.call_stack_pointer = is_call     ? frame.stack_pointer()
                            : is_access ? frame.stack_pointer() - sizeof step.exit
                                        : 0;
  step.time = 0;
  const std::uint64_t key = KeyOf({SiteAt(is_call ? step.exit : site.address), Operation::kEnd});
  step.history.Push(key, state.last_thread_id > 1 ? DigestOfCallers(frame, site) : key);
}

// Whether the first lane would only wait for this step: no other thread could start one meanwhile.
bool NothingToOverlap(std::int64_t cost) {
  const Thread* next = NextToRejoin();
  return !state.real_time && cost < kLongestInPlace &&
         (state.runnable.empty() || state.away.size() >= state.lanes) &&
         (next == nullptr || LogicalNow() + cost < next->due);
}

void Depart(std::uint64_t room) {
  PrepareStepElsewhere(room);
  Self().step.away = true;
  ++std::atomic_ref(control.threads_away);
}

// A thread that waits at a site is in no patch's way, although it has yet to rejoin.
void Compute(std::uint64_t room, Thread& thread) {
  if (RunStepElsewhere(room)) NoteBack(thread);
}

// Returns when the thread has rejoined, with `frame` at the site that it reached.
void Leave(std::int64_t cost) {
  Thread& self = Self();
  while (state.away.size() >= state.lanes) Block(Wait::kLane, &state.awaiting_lane);
  ReleaseReplies();
  self.due = LogicalNow() + cost;
  self.real_due = LiveClock(CLOCK_MONOTONIC) + kOverrunFactor * cost;
  ++state.long_steps;
  if (control.patches_wanted && control.threads_away == 0) Ask(Request::kPatch);
  // A step with no helper runs on the first lane, when its thread rejoins.
  control.helper_done[state.current_slot] = true;
  Helper* helper = control.patches_wanted ? nullptr : StartOnHelper(Depart, Compute);
  // Threads rejoin by logical time, and then in the order in which they left.
  Thread* later = state.away.front();
  while (later != nullptr && later->due <= self.due) later = later->in_queue.next;
  state.away.InsertBefore(later, self);
  self.queue = &state.away;
  Block(Wait::kLane);
  if (helper == nullptr) return MarkRecalled(ThisFrame());
  FinishOnHelper(*helper, TakeStepBack);
  NoteBack(self);
}

}  // namespace

void OnSiteWithLanes(Frame& frame) {
  if (control.lane_learning.active) StopTimingStep();
  for (;;) {
    Thread& self = Self();
    const SiteDescriptor site = *frame.site;
    const bool is_point = site.kind != SiteKind::kAtomic && site.kind != SiteKind::kExit &&
                          site.kind != kRecallDetour;
    const bool at_exit = site.kind == SiteKind::kExit && site.address == self.step.exit;
    if (site.kind == SiteKind::kExit || site.kind == kRecallDetour) {
      if (at_exit) self.step.call_stack_pointer = 0;
    } else if (site.kind != kStopDetour && site.kind != SiteKind::kSeek &&
               site.kind != kFaultDetour) {
      BeginStep(self, frame, site);
    }
    if (is_point) {
      samerun_on_site(frame);
    } else {
      frame.pc = site.address;
      frame.resume = site.resume;
      if (site.kind == kRecallDetour && site.address != 0 && self.signalled) DeliverSignals(-1);
    }
    const bool may_leave = at_exit || (is_point && self.step.exit == 0);
    if (!may_leave || state.lanes < 2 || control.lane_learning.active || state.last_thread_id == 1)
      break;
    const std::uint64_t cost = control.costs.Predict(self.step.history.keys());
    if (cost < kLongStep) break;
    if (NothingToOverlap(static_cast<std::int64_t>(cost))) {
      state.logical_offset += static_cast<std::int64_t>(cost);
      break;
    }
    Leave(static_cast<std::int64_t>(cost));
  }
  if (control.lane_learning.active) StartTimingStep();
}

void NoteBack(Thread& thread) {
  if (std::atomic_ref(thread.step.away).exchange(false)) --std::atomic_ref(control.threads_away);
}

bool HasArrived(const Thread& thread) { return HelperIsDone(thread); }

std::int64_t RecallTime(const Thread& thread) {
  bool signalled = false;
  for (const Thread& other : state.away) signalled = signalled || other.signalled;
  return thread.real_due + (state.real_time ? kOverrunWithClients
                            : signalled     ? kOverrunWithSignal
                                            : kOverrun);
}

void Rejoin(Thread& thread) {
  state.logical_offset += std::max<std::int64_t>(thread.due - LogicalNow(), 0);
  if (!state.awaiting_lane.empty()) Wake(*state.awaiting_lane.front());
  Wake(thread);
}

}  // namespace samerun::agent
