// Single-steps a thread that reaches no point, to see what loop it is in.
#pragma once

#include <cstdint>
#include <vector>

#include "supervisor/trace/tracee.h"

namespace samerun {

struct Loop {
  enum class Shape {
    kUnknown,  // No short loop was seen.
    kWorking,
    kPolling,  // It changes one counter in a register, and reads the same memory on every pass.
    kWaiting,  // Its branches go by values that it does not change: only another thread can end it.
  };
  Shape shape = Shape::kUnknown;
  std::vector<std::uint64_t> addresses;  // Of its instructions, sorted.
};

// Leaves the tracee wherever the stepping ended, which may be in the agent or at another stop.
Loop ProbeLoop(Tracee& tracee);

}  // namespace samerun
