// What `samerun status` and --metrics say about a running guest.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "supervisor/report/stats.h"
#include "supervisor/trace/supervisor.h"

namespace samerun {

struct Measure {
  std::string name;  // "misses.banned" is one of a family.
  double value;
  bool grows;  // It is a count since the start.
};
using Measures = std::vector<Measure>;

// A line for each. A client skips what it cannot read, so its version may differ.
std::string FormatMeasures(const Measures& measures);
Measures ParseMeasures(const std::string& text);
std::string PrometheusText(const Measures& measures);

class Meter {
 public:
  explicit Meter(const Supervisor& supervisor) : supervisor_(supervisor) {}

  // Call about once a second: `lane_use` covers the time between the last two calls.
  void Sample();
  Measures Read(const Stats& stats) const;

 private:
  const Supervisor& supervisor_;
  std::int64_t started_ = MonotonicNow();
  std::int64_t sampled_ = started_;
  std::map<pid_t, std::int64_t> cpu_times_;
  double cores_ = 0;
};

}  // namespace samerun
