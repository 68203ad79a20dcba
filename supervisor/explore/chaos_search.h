// Where a schedule cannot be repeated, every run is recorded, so that a failure need not be.
#pragma once

#include <optional>

#include "supervisor/explore/campaign.h"
#include "supervisor/explore/explore.h"

namespace samerun {

// Until a run fails, or the campaign is over.
std::optional<Failure> SearchUnderChaos(Campaign& campaign);

// The same, after one run of the server and its client by the default rule.
std::optional<Failure> SearchServer(Campaign& campaign);

}  // namespace samerun
