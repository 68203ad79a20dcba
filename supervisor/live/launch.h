#pragma once

#include <string>

#include "supervisor/live/options.h"

namespace samerun {

// The file that a command names, found as `env` would. Throws UserError, with status 127 or 126 as
// `env` has them, unless it is a program that samerun can run.
std::string FindProgram(const std::string& name);

// Starts the supervisor as a detached tracer, and execs the guest in this very process: its pid,
// parent, signals and exit status are then native. Returns only on failure, with the exit status.
int Launch(const LiveOptions& options);

}  // namespace samerun
