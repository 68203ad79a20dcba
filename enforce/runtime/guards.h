// Keeps threads out of a guarded unit of work. enforce/shared/guards.h has the idea.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

// If any guard is stored: the last thing before the running thread enters a pthread function, or
// returns from a futex call. It may block.
void PassGuards(Frame& frame, bool after_futex);
// Before the next thread is chosen, if any waits at a guard. Opens those that would be in the way
// for good, or for long.
void ReviewGuards();
// Adds a guard, or drops one and lets in whoever waits at it.
void ChangeGuards(const Message& message);

}  // namespace samerun::agent
