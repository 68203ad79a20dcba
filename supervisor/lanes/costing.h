#pragma once

#include <string>
#include <vector>

#include "schedstore/format/book.h"

namespace samerun {

// Replays a recording that was checked for races, and measures its steps. `ordered` are the racy
// accesses and contended atomics that the check found.
LanePlan PlanLanes(const std::string& recording, std::vector<Site> ordered);

}  // namespace samerun
