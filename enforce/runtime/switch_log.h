// The agent's half of the timeline. Call these only if `control.switch_log.active`.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

// Before `next` becomes the running thread.
void LogSwitch(const Thread& next);
void LogWindow();

}  // namespace samerun::agent
