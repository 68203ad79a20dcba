#include "supervisor/control/measures.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

namespace samerun {
namespace {

template <typename A, typename B>
double Ratio(A part, B whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

std::string FormatMeasures(const Measures& measures) {
  std::string text;
  for (const Measure& measure : measures) {
    text += fmt::format("{} {}\n", measure.name, measure.value);
  }
  return text;
}

Measures ParseMeasures(const std::string& text) {
  Measures measures;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    Measure measure{};
    if (std::istringstream(line) >> measure.name >> measure.value) measures.push_back(measure);
  }
  return measures;
}

std::string PrometheusText(const Measures& measures) {
  std::string text;
  std::string last_family;
  for (const auto& [name, value, grows] : measures) {
    const std::size_t dot = name.find('.');
    const std::string family = "samerun_" + name.substr(0, dot) + (grows ? "_total" : "");
    if (std::exchange(last_family, family) != family) {
      text += fmt::format("# TYPE {} {}\n", family, grows ? "counter" : "gauge");
    }
    const std::string label =
        dot == std::string::npos ? "" : "{reason=\"" + name.substr(dot + 1) + "\"}";
    text += fmt::format("{}{} {}\n", family, label, value);
  }
  return text;
}

void Meter::Sample() {
  std::map<pid_t, std::int64_t> times;
  std::int64_t used = 0;
  for (const auto& [pid, tracee] : supervisor_.tracees()) {
    times[pid] = tracee->CpuTime();
    used += std::max<std::int64_t>(times[pid] - cpu_times_[pid], 0);
  }
  cpu_times_ = std::move(times);
  const std::int64_t now = MonotonicNow();
  cores_ = Ratio(used, now - std::exchange(sampled_, now));
}

Measures Meter::Read(const Stats& stats) const {
  const World& world = supervisor_.world();
  Measures measures;
  const auto add = [&measures](const std::string& name, auto value, bool grows) {
    measures.push_back({name, static_cast<double>(value), grows});
  };
  for (const auto& [name, field] : kStatsFields) {
    add(name, stats.*field,
        field != &Stats::lanes && field != &Stats::schedules && field != &Stats::real_time);
  }
  for (std::size_t miss = 1; miss < kMissNames.size(); ++miss) {
    add(std::string("misses.") + kMissNames[miss], stats.misses[miss], true);
  }
  add("reuse", Ratio(stats.requests_reused, stats.requests), false);
  add("window_size", Ratio(stats.requests, stats.windows), false);
  add("window_wait_seconds", Ratio(world.control.window_wait.load(), kSecond), true);
  add("lane_use", std::min(Ratio(cores_, stats.lanes), 1.0), false);
  add("processes", supervisor_.tracees().size(), false);
  add("uptime_seconds", Ratio(MonotonicNow() - started_, kSecond), false);
  return measures;
}

}  // namespace samerun
