// Moves the debugged process backwards. It runs again from a checkpoint, once to find the position
// that it wants and once to get there.
#pragma once

#include <cstdint>
#include <optional>

#include "supervisor/gdb/timeline.h"

namespace samerun {

class Reverser {
 public:
  Reverser(Machine& machine, Timeline& timeline) : machine_(machine), timeline_(timeline) {}

  Event Continue(const Traps& traps);
  // To before the thread's last instruction. Other threads stop it with watchpoints only.
  Event Step(ThreadId thread, Traps traps);

 private:
  struct Scanned {
    std::optional<Sighting> last;
    bool complete;
  };
  struct Nearer {
    Position position;
    bool adjacent;
  };

  const Position& here() const { return machine_.position(); }
  Scanned Scan(const Position& to, const Goal& goal, int budget);
  std::optional<Sighting> Search(const Position& from, const Position& to, const Goal& goal);
  std::optional<Sighting> FindLast(const Traps& traps, std::uint64_t since);
  Nearer Approach(const std::optional<Trigger>& trigger, int steps);
  Position Preceding(const Position& to);
  Event Land(const Sighting& sighting);

  Machine& machine_;
  Timeline& timeline_;
};

}  // namespace samerun
