// Times the running thread's steps, while their costs are learned.
#pragma once

namespace samerun::agent {

// As the thread leaves the agent.
void StartTimingStep();
// As it enters again. Adds the time to its step, and to the totals that decide on lanes.
void StopTimingStep();

}  // namespace samerun::agent
