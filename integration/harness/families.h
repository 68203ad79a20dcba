// The guests whose every scenario is tested, by what their output says.
#pragma once

#include "integration/harness/harness.h"

namespace samerun {

// These check themselves and always print the same.
inline std::vector<Scenario> SteadyScenarios() {
  return ScenariosOf({"pthreads", "pthreads-stripped", "futexes", "signals", "timers", "processes",
                      "per_thread", "files", "sockets", "polling", "x86_64/registers"});
}

// Their output depends on clocks, randomness or preemption, so only a replay repeats it.
inline std::vector<Scenario> VaryingScenarios() {
  return ScenariosOf({"spins", "varying", "varying-stripped", "x86_64/instructions"});
}

// Their output depends on the schedule alone, so `run` repeats it.
inline std::vector<Scenario> RacyScenarios() { return ScenariosOf({"racy", "racy-stripped"}); }

}  // namespace samerun
