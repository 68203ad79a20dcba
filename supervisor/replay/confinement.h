// The start of a replay's first process. A recording holds a stranger's code.
#pragma once

#include <array>

#include "enforce/shared/world.h"

namespace samerun {

// In the new process: moves `sources` to the numbers of the agent's descriptors, leaves the process
// with no way out, and execs the stub, in which the agent boots.
[[noreturn]] void ConfineAndExec(const Setup& setup, const std::array<int, kOwnFdCount>& sources,
                                 bool show_output);

}  // namespace samerun
