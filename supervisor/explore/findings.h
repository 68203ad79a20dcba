// What becomes of a run that a search has recorded.
#pragma once

#include <string>

#include "supervisor/explore/explore.h"
#include "supervisor/explore/workbench.h"

namespace samerun {

// Describes the failure, and copies its recording to where the options want it.
Failure KeepFailure(const Taken& taken, const ExploreOptions& options);

// The lines of a narration that are worth reading.
std::vector<std::string> Abridge(const std::vector<std::string>& narration);

// Adds the run's schedule to the options' store, if they name one.
enum class Verdict { kBan, kKeep, kPrefer };
void StoreSchedule(const Taken& taken, Verdict verdict, const ExploreOptions& options);

}  // namespace samerun
