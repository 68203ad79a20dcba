// What the CPU and the kernel keep for a stopped lane.
#pragma once

#include <string>

#include "supervisor/trace/tracee.h"

namespace samerun {

std::string SaveLane(const Tracee& tracee);
// Its memory must be in place. Of the XSAVE components, only `vector_state` are set. False if the
// bytes are not valid.
bool RestoreLane(const Tracee& tracee, const std::string& saved, std::uint64_t vector_state);

}  // namespace samerun
