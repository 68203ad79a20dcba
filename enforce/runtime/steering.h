// Puts the scheduler's decisions to a search policy.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

// The thread that the policy wants to run after `from`, which may be one that still waits for its
// timer; null for the default rule.
Thread* Steer(const Thread& from, bool blocked);

// After the syscall at `address`. If a search has made a point of it, the threads that it wakes
// through a pipe or socket can run at once, and not only when all the others have blocked.
void AfterCallAtPoint(std::uint64_t address);

}  // namespace samerun::agent
