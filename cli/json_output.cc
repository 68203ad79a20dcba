#include "cli/json_output.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace samerun {

Json ToJson(const Stats& stats) {
  Json json;
  for (const auto& [name, field] : kStatsFields) json[name] = stats.*field;
  json["order"] = fmt::format("{:016x}", stats.order);
  for (std::size_t miss = 1; miss < kMissNames.size(); ++miss) {
    json["misses"][kMissNames[miss]] = stats.misses[miss];
  }
  return json;
}

Json ToJson(const std::vector<StackFrame>& stack) {
  Json json = Json::array();
  for (const StackFrame& frame : stack) {
    json.push_back({{"function", frame.function},
                    {"module", frame.module},
                    {"offset", frame.offset},
                    {"file", frame.file},
                    {"line", frame.line}});
  }
  return json;
}

std::string Dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string StatsText(const Stats& stats) { return Dump(ToJson(stats)); }

}  // namespace samerun
