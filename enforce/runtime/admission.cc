#include "enforce/runtime/admission.h"

#include <algorithm>

#include "enforce/runtime/files.h"
#include "enforce/runtime/guards.h"
#include "enforce/runtime/helpers.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/lanes.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/mappings.h"
#include "enforce/runtime/readiness.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"
#include "enforce/runtime/switch_log.h"

namespace samerun::agent {
namespace {

constexpr std::int64_t kAdmissionCost = 1000;  // In logical time.
// How long a wait for the disk may hold back timers that come after it in logical time.
constexpr std::int64_t kDiskPatience = kSecond;

Events events;

// One look at the outside. Returns how many clients it found with input.
std::uint32_t Harvest(std::int64_t timeout) {
  const std::uint32_t live_count = Replaying() ? 0 : AwaitEvents(events, timeout);
  std::uint32_t clients = 0;
  journal::Begin(Tag::kAdmission);
  const std::uint64_t count = std::min(journal::Number(live_count), events.size());
  for (std::uint32_t i = 0, slot = 0; i < count; ++i) {
    slot += journal::Number(events[i].data.u32 - slot);
    const std::uint32_t ready = journal::Number(events[i].events);
    File& file = state.files[slot];
    if (file.kind == FileKind::kConnection && (ready & EPOLLIN) != 0) ++clients;
    SetReady(file, ready);
  }
  for (Thread& thread : state.awaiting_helpers) {
    if (journal::Number(Word(HelperIsDone(thread))) != 0) NoteHelperDone(thread);
  }
  enum Extra { kMessages = 1, kHash = 2, kChecksum = 4, kHoldAgain = 8 };
  const bool may_hash = control.hash_wanted.load(std::memory_order_relaxed);
  const std::uint64_t extras = journal::Number(
      (HasMessages() ? kMessages : 0) | (may_hash ? kHash : 0) |
      (state.admissions % 16 == 0 ? kChecksum : 0) | (MayHoldAgain() ? kHoldAgain : 0));
  if ((extras & kChecksum) != 0) journal::Verify(Divergence::kPath);
  journal::End();
  if ((extras & kHoldAgain) != 0) HoldAgain();
  if ((extras & kHash) != 0) journal::VerifyMemory();
  if ((extras & kMessages) != 0) TakeMessages();
  return clients;
}

std::int64_t TimeUntil(std::int64_t time) {
  return time == kNever ? kNever : std::max<std::int64_t>(time - ReadClock(CLOCK_MONOTONIC), 0);
}

// Whether nothing inside or outside the guest is expected to wake any thread.
bool IsStuck() {
  const auto expects_input = [](const Thread& thread) {
    const bool waits_for_guest =
        thread.wait == Wait::kFutex || thread.wait == Wait::kChild || thread.wait == Wait::kVfork;
    return thread.id != ThreadId::kNone && (!waits_for_guest || thread.process->has_timers);
  };
  if (expects_input(state.threads[state.listener_slot])) return false;
  const auto threads = state.threads.touched();
  const auto listener = std::ranges::find_if(threads, expects_input);
  if (listener != threads.end()) state.listener_slot = state.threads.SlotOf(*listener);
  return listener == threads.end();
}

std::uint32_t HarvestUntil(std::int64_t time) {
  if (time == kNever && !state.stuck_reported && IsStuck()) {
    state.stuck_reported = true;
    // A signal may be on its way.
    Harvest(0);
    if (!state.runnable.empty()) return 0;
    if (journal::Input(Tag::kValue, [] { return Ask(Request::kStuck); }) != 0) EndDeadlock();
  }
  return Harvest(TimeUntil(time));
}

// Waits for the thread that rejoins next from another lane, until `end` at the latest. Input that
// comes meanwhile goes first, and ties the guest to real time.
void AwaitRejoin(Thread& thread, std::int64_t end) {
  const std::uint32_t runnable = state.runnable.size();
  while (!HasArrived(thread) && TimeUntil(RecallTime(thread)) > 0) {
    Harvest(TimeUntil(std::min(RecallTime(thread), end)));
    if (state.runnable.size() != runnable || NextToRejoin() != &thread) return GoByRealTime();
    if (TimeUntil(end) == 0) return;
  }
  Rejoin(thread);
}

void AdmitByRealTime(bool wait) {
  if (Thread* away = NextToRejoin(); away != nullptr && (wait || away->due <= LogicalNow())) {
    const Thread* timer = state.timers.top();
    AwaitRejoin(*away, timer != nullptr ? timer->real_due : kNever);
    wait = false;
  }
  const Thread* first = state.timers.top();
  std::uint32_t clients =
      wait ? HarvestUntil(first != nullptr ? first->real_due : kNever) : Harvest(0);
  if (wait && clients > 0 && clients < setup.window_size) {
    const std::int64_t start = ReadClock(CLOCK_MONOTONIC);
    const std::int64_t end = start + setup.window_timeout;
    for (std::int64_t left = 0; clients < setup.window_size && (left = TimeUntil(end)) > 0;) {
      clients += Harvest(left);
    }
    if (!Replaying()) control.window_wait += LiveClock(CLOCK_MONOTONIC) - start;
  }
  if (state.timers.top() == nullptr) return;
  const std::int64_t now = ReadClock(CLOCK_MONOTONIC);
  while (state.timers.top() != nullptr && state.timers.top()->real_due <= now) {
    Wake(*state.timers.top(), WakeReason::kTimeout);
  }
}

// Waits until a thread's timer, or its wait for the disk, has really ended, and wakes it. Input
// that comes meanwhile ties the guest to real time.
void Expire(Thread& thread) {
  const std::uint32_t runnable = state.runnable.size();
  const bool disk = thread.wait == Wait::kDisk;
  const std::int64_t end = disk ? ReadClock(CLOCK_MONOTONIC) + kDiskPatience : thread.real_due;
  const auto ended = [&] { return disk ? thread.queue == nullptr : TimeUntil(end) == 0; };
  while (!ended()) {
    Harvest(TimeUntil(end));
    if (state.runnable.size() != runnable || thread.heap_place == 0 ||
        (disk && TimeUntil(end) == 0)) {
      GoByRealTime();
      return;
    }
  }
  state.logical_offset += std::max<std::int64_t>(thread.due - LogicalNow(), 0);
  Wake(thread, disk ? WakeReason::kReady : WakeReason::kTimeout);
}

// Timers expire in logical order, however late that makes them, so that a program which only
// sleeps, computes and uses files runs the same way on a busy machine.
void AdmitByLogicalTime(bool wait) {
  Harvest(0);
  while (!state.real_time) {
    Thread* timer = state.timers.top();
    Thread* away = NextToRejoin();
    Thread* first = away != nullptr && (timer == nullptr || away->due <= timer->due) ? away : timer;
    const bool idle = wait && state.runnable.empty();
    if (first == nullptr && idle) HarvestUntil(kNever);
    if (first == nullptr || (!idle && first->due > LogicalNow())) return;
    if (first == away) {
      AwaitRejoin(*away, kNever);
    } else {
      Expire(*timer);
    }
  }
}

// A replay of the snapshot starts by returning from this request.
void OfferSnapshot() {
  FlushReplies();
  Ask(Request::kSnapshot, &AllSharedMappings());
  journal::End();
}

}  // namespace

void Admit(Admission admission) {
  ReleaseReplies();
  if (control.snapshot_wanted.load(std::memory_order_relaxed)) OfferSnapshot();
  if (control.switch_log.active) LogWindow();
  state.matcher.OpenWindow();
  ++state.admissions;
  state.logical_offset += kAdmissionCost;
  state.files_changed = state.sockets_changed = false;
  AdmitArrivals();
  const bool wait =
      admission == Admission::kWait && state.runnable.empty() && state.awaiting_admission.empty();
  if (state.real_time) {
    AdmitByRealTime(wait);
  } else {
    AdmitByLogicalTime(wait);
  }
  WakeAll(state.awaiting_admission);
  StartWindowBudget();
}

bool AwaitAdmission() {
  return Block(Wait::kAdmission, &state.awaiting_admission) != WakeReason::kSignal;
}

void TakeMessages() {
  for (;;) {
    journal::Begin(Tag::kMessages);
    const bool more = journal::Number(Word(HasMessages())) != 0;
    Message message{};
    if (more && !Replaying()) {
      message = control.messages[control.messages_taken % control.messages.size()];
      ++control.messages_taken;
    }
    if (more) journal::Object(message);
    journal::End();
    if (!more) return;
    if (message.kind >= Message::kAddGuard) {
      ChangeGuards(message);
      continue;
    }
    Process& process = state.processes[message.process_slot];
    if (process.pid != message.pid) continue;
    state.stuck_reported = false;
    if (message.kind == Message::kDied) {
      BuryProcess(process, message.status);
    } else {
      PostOutsideSignal(process, message.info);
    }
  }
}

void ExpireEarly(Thread& thread) {
  FlushReplies();
  if (!state.real_time) Expire(thread);
}

}  // namespace samerun::agent
