// The policy that follows a stored order: the default rule, except at the listed departures.
#pragma once

#include <cstdint>

#include "enforce/shared/containers.h"
#include "schedstore/format/schedule.h"

namespace samerun {

class StoredOrder {
 public:
  void Add(const Departure& departure) { departures_.PushBack(departure); }

  bool active() const { return !abandoned_ && next_ < departures_.size(); }
  // Whether the run has made every departure.
  bool completed() const { return !abandoned_ && next_ == departures_.size(); }
  // The order does not fit this run: the default rule takes over.
  void Abandon() { abandoned_ = true; }

  // Names the thread that runs after `from`, which is at its step number `steps`, or kNone for the
  // default rule. The order must be active.
  ThreadId Next(ThreadId from, std::uint64_t steps, std::uint64_t step_key, std::uint32_t blocked) {
    const Departure& departure = departures_[next_];
    if (departure.from != from || steps < departure.steps) return ThreadId::kNone;
    if (steps > departure.steps || step_key != departure.step_key) {
      Abandon();
      return ThreadId::kNone;
    }
    if (blocked != departure.blocked) return ThreadId::kNone;
    ++next_;
    return departure.to;
  }

 private:
  bool abandoned_;
  std::uint32_t next_;
  FixedVector<Departure, kMaxDepartures> departures_;
};

}  // namespace samerun
