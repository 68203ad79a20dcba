#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/json_output.h"
#include "schedstore/support/printable.h"
#include "supervisor/control/channel.h"
#include "supervisor/control/measures.h"

namespace samerun {
namespace {

struct Arguments {
  std::uint64_t pid = 0;
  bool json = false;
};

Json ToJson(const Measures& measures) {
  Json json = Json::object();
  for (const auto& [name, value, grows] : measures) {
    const std::size_t dot = name.find('.');
    Json& field =
        dot == std::string::npos ? json[name] : json[name.substr(0, dot)][name.substr(dot + 1)];
    field = value == std::floor(value) ? Json(std::llround(value)) : Json(value);
  }
  return json;
}

void PrintText(const Measures& measures) {
  std::map<std::string, double> of;
  std::string misses;
  for (const auto& [name, value, grows] : measures) {
    of[name] = value;
    if (!name.starts_with("misses.") || value == 0) continue;
    std::string reason = Printable(name.substr(name.find('.') + 1));
    std::ranges::replace(reason, '_', ' ');
    misses += fmt::format("{}{} {}", misses.empty() ? "" : ", ", value, reason);
  }
  // Rounded down, so that 100.0% means all.
  fmt::print("uptime:      {:.0f} s\nprocesses:   {}\nrequests:    {}, {:.1f}% reused\n",
             of["uptime_seconds"], of["processes"], of["requests"],
             std::floor(of["reuse"] * 1000) / 10);
  fmt::print("windows:     {}, {} reused; on average {:.2f} requests and a wait of {:.3f} ms\n",
             of["windows"], of["windows_reused"], of["window_size"],
             1000 * of["window_wait_seconds"] / std::max(of["windows"], 1.0));
  fmt::print("schedules:   {}\nmisses:      {}\npreemptions: {}\n", of["schedules"],
             misses.empty() ? "none" : misses, of["preemptions"]);
  fmt::print(
      "lanes:       {}, {:.0f}% busy in the last second\nrecording:   {}\n", of["lanes"],
      100 * of["lane_use"],
      of["recording"] == 0 ? "no" : fmt::format("{} bytes behind", of["recording_lag_bytes"]));
  if (of["guard_waits"] != 0) {
    fmt::print("guards:      {} waits; {} gave way\n", of["guard_waits"], of["guards_gave_way"]);
  }
  if (!of.contains("snapshots")) return;
  fmt::print("history:     {:.1f} s; {} snapshots, the longest pause {:.1f} ms\n",
             of["history_seconds"], of["snapshots"], 1000 * of["longest_snapshot_pause_seconds"]);
}

void Declare(Command& command) {
  auto arguments = std::make_shared<Arguments>();
  command.Option("PID", arguments->pid, "Any process of the guest", Command::kRequired);
  command.Flag("--json", arguments->json, "Print JSON");
  command.Action([arguments] {
    const Measures measures = ParseMeasures(ControlClient(arguments->pid).Ask(kAskStatus).text);
    if (arguments->json) {
      fmt::print("{}", Dump(ToJson(measures)));
    } else {
      PrintText(measures);
    }
    return 0;
  });
}

const CommandRegistration kStatus(92, "status", "Show the counts of a running guest", Declare);

}  // namespace
}  // namespace samerun
