// The counts of one run.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "enforce/shared/world.h"

namespace samerun {

struct Stats {
  std::uint64_t requests = 0;
  std::uint64_t requests_reused = 0;
  std::uint64_t requests_predicted = 0;
  std::uint64_t windows = 0;
  std::uint64_t windows_reused = 0;
  std::uint64_t window_orders = 0;
  std::uint64_t schedules = 0;
  std::uint64_t sync_operations = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t ptrace_stops = 0;
  std::uint64_t lanes = 1;
  std::uint64_t threads = 0;  // Ever created.
  std::uint64_t points = 0;
  std::uint64_t admissions = 0;
  std::uint64_t long_steps = 0;  // Taken on other lanes.
  std::uint64_t guard_waits = 0;
  std::uint64_t guards_gave_way = 0;
  std::uint64_t real_time = 0;  // 1 once the order of timers depends on it.
  std::uint64_t order = 0;      // A digest of the order of synchronization.
  std::array<std::uint64_t, kMissNames.size()> misses{};
};

// The plain counts, by their names in JSON. A recording stores them in this order: only append.
inline constexpr std::pair<const char*, std::uint64_t Stats::*> kStatsFields[] = {
    {"requests", &Stats::requests},
    {"requests_reused", &Stats::requests_reused},
    {"requests_predicted", &Stats::requests_predicted},
    {"windows", &Stats::windows},
    {"windows_reused", &Stats::windows_reused},
    {"window_orders", &Stats::window_orders},
    {"schedules", &Stats::schedules},
    {"sync_operations", &Stats::sync_operations},
    {"preemptions", &Stats::preemptions},
    {"ptrace_stops", &Stats::ptrace_stops},
    {"lanes", &Stats::lanes},
    {"threads_created", &Stats::threads},
    {"points", &Stats::points},
    {"admissions", &Stats::admissions},
    {"long_steps", &Stats::long_steps},
    {"guard_waits", &Stats::guard_waits},
    {"guards_gave_way", &Stats::guards_gave_way},
    {"real_time", &Stats::real_time},
};

}  // namespace samerun
