// The first release differed from the kernel in a few corners, and its recordings depend on that.
#pragma once

#include "enforce/runtime/agent.h"
#include "enforce/shared/descriptor_limit.h"

namespace samerun::agent {

// Such a recording is known by where the agent's descriptors began. A new one that has no room for
// them further up is made in the same way.
inline bool KeepsFirstQuirks() { return Journaling() && setup.own_fds[0] < kUsualDescriptorLimit; }

}  // namespace samerun::agent
