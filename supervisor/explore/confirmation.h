// Simplifies a run that a search has found, and makes it happen again in an ordinary recording.
#pragma once

#include <optional>

#include "supervisor/explore/campaign.h"
#include "supervisor/explore/findings.h"

namespace samerun {

// A run that ends alike, with as few switches as a few seconds can find.
Run Shrink(Campaign& campaign, const Run& run);

// Records the run for the store. False if it then ends in another way.
bool StoreRun(Campaign& campaign, const Run& run, Verdict verdict);

// Empty unless the failure happens again when it is recorded. `fewest` says that no schedule with
// fewer preemptions fails.
std::optional<Failure> ConfirmFailure(Campaign& campaign, const Run& found, bool fewest);

}  // namespace samerun
