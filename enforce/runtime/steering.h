// Puts the scheduler's decisions to a search policy.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

// The thread that the policy wants to run after `from`, which may be one that still waits for its
// timer; null for the default rule.
Thread* Steer(const Thread& from, bool blocked);

}  // namespace samerun::agent
