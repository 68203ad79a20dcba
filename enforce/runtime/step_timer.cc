#include "enforce/runtime/step_timer.h"

#include <algorithm>

#include "enforce/runtime/agent.h"
#include "enforce/runtime/clock.h"

namespace samerun::agent {
namespace {

std::uint64_t started;  // In cycles; 0 between steps.
bool others_wait;

// The lane's CPU time takes a syscall to read, so it is read only around long steps.
std::int64_t cpu_time;
std::uint64_t cpu_time_read;  // In cycles.

std::uint64_t Nanoseconds(std::uint64_t from, std::uint64_t to) {
  return (std::max(from, to) - from) * 1000 / control.lane_learning.cycles_per_microsecond;
}

}  // namespace

void StartTimingStep() {
  others_wait = !state.runnable.empty();
  started = Cycles();
  if (Nanoseconds(cpu_time_read, started) < kLongStep) return;
  cpu_time = LiveClock(CLOCK_THREAD_CPUTIME_ID);
  started = cpu_time_read = Cycles();
}

void StopTimingStep() {
  if (started == 0 || state.current == nullptr) return;
  std::uint64_t time = Nanoseconds(started, Cycles());
  // A wait for a core, or for the supervisor after a trap, is no cost of the step.
  if (time >= kLongStep) {
    const std::int64_t used = LiveClock(CLOCK_THREAD_CPUTIME_ID) - cpu_time -
                              static_cast<std::int64_t>(Nanoseconds(cpu_time_read, started));
    time = std::min<std::uint64_t>(time, std::max<std::int64_t>(used, 1));
  }
  started = 0;
  Self().step.time += time;
  LaneLearning& learning = control.lane_learning;
  // A server's start-up says nothing about its requests, nor a program's about its threads.
  if (state.last_thread_id == 1 || (state.matcher.serving() && !learning.serving)) {
    learning.serving = state.matcher.serving();
    learning.all_time = learning.parallel_time = 0;
  }
  learning.all_time += time;
  if (time >= kLongStep && others_wait) learning.parallel_time += time;
}

}  // namespace samerun::agent
