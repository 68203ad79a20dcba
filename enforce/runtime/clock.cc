#include "enforce/runtime/clock.h"

#include <algorithm>

#include "enforce/runtime/helpers.h"
#include "enforce/runtime/journal.h"

namespace samerun::agent {
namespace {

int (*clock_function)(clockid_t, timespec*);
// When the running thread got the lane; 0 until the guest first asks for a thread's CPU time.
std::int64_t lane_taken_at;

std::int64_t VirtualTime(clockid_t clock) {
  constexpr std::int64_t kReadingCost = 1000;
  VirtualClock& time = control.virtual_clock;
  const bool real = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_TAI;
  time.skew += kReadingCost;
  return (real ? time.real_start : time.monotonic_start) + time.skew +
         static_cast<std::int64_t>(state.points) * kPointCost;
}

}  // namespace

void SetClockFunction(std::uint64_t function) {
  clock_function = reinterpret_cast<decltype(clock_function)>(function);
}

std::int64_t LiveClock(clockid_t clock) {
  timespec time{};
  // The vDSO would make the syscall itself for a CPU clock, from outside the gate.
  if (clock_function == nullptr || clock == CLOCK_THREAD_CPUTIME_ID) {
    Raw(SYS_clock_gettime, clock, &time);
  } else {
    clock_function(clock, &time);
  }
  return time.tv_sec * kSecond + time.tv_nsec;
}

std::int64_t JournalClock(int stream, std::int64_t live) {
  if (!Journaling()) return live;
  JournaledClock& clock = state.clocks[stream];
  journal::Begin(Tag::kClock);
  const std::int64_t time = clock.Advance(journal::Signed(clock.Encode(live)));
  journal::End();
  return time;
}

std::int64_t ReadClock(clockid_t clock) {
  return JournalClock(clock, Replaying()                ? 0
                             : control.virtual_clock.on ? VirtualTime(clock)
                                                        : LiveClock(clock));
}

void GoByRealTime() {
  if (state.real_time) return;
  state.real_time = true;
  state.timers.Rekey([](Thread& thread) { thread.due = thread.real_due; });
  ReleaseFinishedHelpers();
}

Deadline Deadline::After(std::int64_t duration) {
  // A journaled clock lags by up to a quantum, and no wait may look too short.
  const std::int64_t lag = Journaling() ? 2 * JournaledClock::kQuantum : 0;
  return {ReadClock(CLOCK_MONOTONIC) + duration + lag, LogicalNow() + duration};
}

Deadline Deadline::At(clockid_t clock, std::int64_t time) {
  const std::int64_t duration = time - ReadClock(clock);
  Deadline deadline = After(duration);
  // The thread most likely added a round duration to its last reading of the clock. Going by that
  // duration keeps the order of timers free of real time.
  constexpr std::int64_t kRound = 10'000;
  const bool tracked = clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC;
  const std::int64_t reading = tracked ? Self().last_reading[clock] : 0;
  const std::int64_t meant = reading != 0 ? time - reading : duration;
  deadline.logical = LogicalNow() + std::max<std::int64_t>(meant + kRound / 2, 0) / kRound * kRound;
  return deadline;
}

std::int64_t Deadline::Remaining() const {
  return std::max<std::int64_t>(real - ReadClock(CLOCK_MONOTONIC), 0);
}

std::int64_t ToNanoseconds(std::int64_t seconds, std::int64_t nanoseconds) {
  constexpr std::int64_t kLongest = 200 * 365 * 86400L;
  if (seconds < 0 || nanoseconds < 0 || nanoseconds >= kSecond) return -EINVAL;
  return std::min(seconds, kLongest) * kSecond + nanoseconds;
}

std::int64_t LoadTimespec(GuestPtr<timespec> address) {
  timespec time{};
  return address.Load(time) ? ToNanoseconds(time.tv_sec, time.tv_nsec) : -EFAULT;
}

std::int64_t CpuTimeOf(const Thread& thread) {
  return journal::Input(Tag::kValue, [&thread] {
    if (lane_taken_at == 0) {
      const std::uint32_t threads = ThisProcess().threads.size();
      control.cpu_time[state.current_slot] = LiveClock(CLOCK_THREAD_CPUTIME_ID) / threads;
      lane_taken_at = LiveClock(CLOCK_MONOTONIC);
    }
    PauseCpuClock(Self());
    return control.cpu_time[state.threads.SlotOf(thread)];
  });
}

void PauseCpuClock(const Thread& thread) {
  if (lane_taken_at == 0 || Replaying()) return;
  const std::int64_t now = LiveClock(CLOCK_MONOTONIC);
  control.cpu_time[state.threads.SlotOf(thread)] += now - lane_taken_at;
  lane_taken_at = now;
}

void ResumeCpuClock() {
  if (lane_taken_at != 0 && !Replaying()) lane_taken_at = LiveClock(CLOCK_MONOTONIC);
}

}  // namespace samerun::agent
