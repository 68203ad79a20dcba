// The JSON forms of what more than one command prints.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "supervisor/report/stats.h"
#include "supervisor/stacks/symbolizer.h"

namespace samerun {

using Json = nlohmann::ordered_json;

Json ToJson(const Stats& stats);
Json ToJson(const std::vector<StackFrame>& stack);
// Indented, with a final newline. Bytes that are not UTF-8 are replaced.
std::string Dump(const Json& json);
std::string StatsText(const Stats& stats);

}  // namespace samerun
