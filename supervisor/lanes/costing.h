// Makes the lane plan of a program that has been checked for races.
#pragma once

#include <optional>
#include <string>

#include "schedstore/store.h"

namespace samerun {

// `checked` is the result of checking the recording for races. Replays the recording to measure its
// steps, for a plan that orders those races and the store's. Empty if the store's plan does so.
std::optional<LanePlan> PlanLanes(const std::string& recording, const Book& checked, Store& store);

}  // namespace samerun
