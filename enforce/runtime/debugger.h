// The agent's half of the debugger. Call these only if `control.debugger.attached`.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent::debugger {

// Deals with a site that must not count as a point. False for any other.
bool Intercepts(Frame& frame);
// The running thread is about to go back to guest code.
void BeforeLeaving();

}  // namespace samerun::agent::debugger
