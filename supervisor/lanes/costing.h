#pragma once

#include <string>

#include "schedstore/store.h"

namespace samerun {

// After `checked`, the result of checking a recording for races, has been merged into the store.
// Unless the store's plan already orders all that it knows, replays the recording to measure its
// steps, and stores a new plan.
void PlanLanes(const std::string& recording, const Book& checked, Store& store);

}  // namespace samerun
