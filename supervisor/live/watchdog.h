// Ends steps that keep somebody waiting: at the thread's next point, or where it is if none comes.
//
// Every such preemption depends on timing. So while a guest serves no clients and nothing else has
// tied it to real time, the watchdog waits for a second of CPU time before it steps in. A loop that
// only another thread can end is dealt with at once, since waiting would not end it.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "supervisor/live/learner.h"
#include "supervisor/trace/supervisor.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {

class Watchdog {
 public:
  // `epoll` is the guest-wide instance.
  Watchdog(Supervisor& supervisor, Learner& learner, int epoll)
      : supervisor_(supervisor), world_(supervisor.world()), learner_(learner), epoll_(epoll) {}

  // Returns the nanoseconds until the next tick.
  std::int64_t Tick();
  void OnInterrupted(Tracee& tracee);

  // The CPU time of long steps that kept other threads from running.
  std::int64_t queueing_time() const { return queueing_time_; }

 private:
  bool SomebodyWaits(std::int64_t cpu_time);
  void Stop(Tracee& tracee, bool forced);
  void SampleMemory(const Tracee& tracee, std::uint64_t stack_pointer);
  void Fingerprint(const Tracee& tracee, const Registers& registers, StopRecord& record);

  Supervisor& supervisor_;
  World& world_;
  Learner& learner_;
  int epoll_;

  pid_t holder_ = 0;
  std::int64_t holder_cpu_ = 0;
  std::uint64_t points_ = 0;
  std::uint64_t admissions_ = 0;
  std::uint64_t requests_ = 0;
  // CPU time since the last point, since the last window, and with a timer overdue.
  std::int64_t without_point_ = 0;
  std::int64_t without_window_ = 0;
  std::int64_t overdue_ = 0;
  std::int64_t next_look_ = 0;  // In `without_point_`.
  std::int64_t stop_cost_ = 0;
  std::int64_t queueing_time_ = 0;
  bool asleep_ = false;
  bool force_ = false;
  std::array<std::uint64_t, 16> last_registers_{};
  std::size_t planted_loops_ = 0;
  // Pages as they were a moment ago, from which a recording learns what the loop changes.
  std::vector<std::pair<std::uint64_t, std::vector<std::uint64_t>>> sample_;
};

}  // namespace samerun
