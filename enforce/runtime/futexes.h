// Futexes for all processes of the guest. Waiters are woken in the order in which they came.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"

namespace samerun::agent {

// Wakes one thread that waits at this address.
void WakeFutex(std::uint64_t address);
// Does what the kernel does with a dying thread's robust list.
void ReleaseRobustLocks(const Thread& thread);

}  // namespace samerun::agent
