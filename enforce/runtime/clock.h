// The clocks that the guest and the scheduler read, and deadlines on them.
#pragma once

#include <cstdint>
#include <ctime>

#include "enforce/runtime/agent.h"

namespace samerun::agent {

// `function` is the vDSO's clock_gettime, or 0 to ask the kernel.
void SetClockFunction(std::uint64_t function);
// Nanoseconds, unseen by the journal.
std::int64_t LiveClock(clockid_t clock);
// Nanoseconds on one of the system-wide clocks, as an input.
std::int64_t ReadClock(clockid_t clock);
// The same for any counter. `stream` is a clock id, or kCycleStream.
std::int64_t JournalClock(int stream, std::int64_t live);
inline constexpr int kCycleStream = 15;

// Time that the guest's work stands for. It orders timers until `state.real_time` is set.
inline constexpr std::int64_t kPointCost = 50;
inline std::int64_t LogicalNow() {
  return state.logical_offset + static_cast<std::int64_t>(state.points) * kPointCost;
}
// Orders all timers by real time from now on.
void GoByRealTime();

struct Deadline {
  std::int64_t real = kNever;  // On CLOCK_MONOTONIC.
  std::int64_t logical = kNever;

  static Deadline After(std::int64_t duration);
  static Deadline At(clockid_t clock, std::int64_t time);
  explicit operator bool() const { return real != kNever; }
  std::int64_t Remaining() const;
};

constexpr timespec ToTimespec(std::int64_t time) { return {time / kSecond, time % kSecond}; }
constexpr timeval ToTimeval(std::int64_t time) { return {time / kSecond, time % kSecond / 1000}; }
// Nanoseconds, or a negative errno. Very long times are cut to a century.
std::int64_t LoadTimespec(GuestPtr<timespec> address);
std::int64_t ToNanoseconds(std::int64_t seconds, std::int64_t nanoseconds);

// A thread's CPU time is the time for which it had the lane.
std::int64_t CpuTimeOf(const Thread& thread);
void PauseCpuClock(const Thread& thread);
void ResumeCpuClock();

}  // namespace samerun::agent
