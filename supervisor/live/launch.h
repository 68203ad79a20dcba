#pragma once

#include "supervisor/live/options.h"

namespace samerun {

// Starts the supervisor as a detached tracer, and execs the guest in this very process: its pid,
// parent, signals and exit status are then native. Returns only on failure, with the exit status.
int Launch(const LiveOptions& options);

}  // namespace samerun
