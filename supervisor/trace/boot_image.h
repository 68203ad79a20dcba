#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "enforce/shared/world.h"
#include "supervisor/trace/tracee.h"

namespace samerun {

// Gives the id of the file that a name under /proc opens, and which the guest knows by `path`.
using IdentifyFile =
    std::function<std::uint32_t(const std::string& source, const std::string& path)>;

// At an exec stop: describes what the kernel has loaded in `control`, and hides the vDSO from the
// guest, so that it asks the agent for the time.
void DescribeBootImage(Tracee& tracee, Control& control, const IdentifyFile& identify);

}  // namespace samerun
