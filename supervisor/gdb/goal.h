// What one run of a replay under gdb is asked to do, and how it has ended.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "enforce/shared/world.h"
#include "supervisor/gdb/position.h"

namespace samerun {

// When a run stops: at the first of these.
struct Goal {
  StretchStops stretch{};
  std::optional<Hop> hop{};        // Within the present stretch.
  std::vector<Trigger> traps{};    // In the debugged process.
  bool local = false;              // The traps are in the process that runs now instead.
  bool logs = false;               // Sites among the traps do not stop it, but are logged.
  std::int64_t patience = kNever;  // After so many nanoseconds, any position with a name will do.
  bool interruptible = false;
};

// A trap that fired: a breakpoint at its instruction, a watchpoint at the position after it.
struct Sighting {
  Position position;
  Trigger trigger;
  ThreadId thread = ThreadId::kNone;  // For a watchpoint.
};

struct Stop {
  std::uint64_t progress = 0;        // Along the goal's hop.
  bool on_hop = false;               // Its trigger fired at this very position.
  std::optional<Sighting> logged{};  // The last, apart from a breakpoint at this very position.
  std::optional<Sighting> access{};
  int signal = 0;     // Its handler starts here. While diverted: a fault.
  bool lost = false;  // An interrupt stopped it where there is no name for. Restore a snapshot.
};

}  // namespace samerun
