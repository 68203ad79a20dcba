// A schedule as a list of turns, which can be edited and still followed. Shrinking works on these.
#pragma once

#include <cstdint>

#include "enforce/search/decision.h"
#include "enforce/shared/containers.h"

namespace samerun {

class Script {
 public:
  struct Turn {
    ThreadId thread;
    bool to_block;  // It lasts until the thread blocks or gives way, however many steps that is.
    bool early;     // It may begin by ending the thread's sleep.
    std::uint64_t steps;  // Otherwise it ends at this step.
  };
  static constexpr std::uint32_t kMaxTurns = 1 << 14;

  // Where a run is in a script.
  struct Place {
    std::uint32_t turn;
    bool started;
    ThreadId running;
  };

  void Clear() { turns_.Truncate(0); }
  void Assign(const Script& other);
  // Appends what a run did at one decision.
  void Note(const Decision& decision, std::uint32_t choice);
  // Repeats the noted run exactly. After an edit, it skips the turns that cannot be taken. Past
  // the end, the default rule goes on.
  std::uint32_t Choose(const Decision& decision, Place& place) const;
  // One random edit that tends to leave fewer switches.
  void Simplify(Random& random);

  std::uint32_t size() const { return turns_.size(); }

 private:
  void Erase(std::uint32_t first, std::uint32_t count);
  // Leaves out a turn and its steps, as if it were a pass of a loop that waits.
  void Skip(std::uint32_t at);
  // Leaves each thread one turn among these: its first if `early`, or else its last.
  void Merge(std::uint32_t first, std::uint32_t count, bool early);

  FixedVector<Turn, kMaxTurns> turns_;
};

}  // namespace samerun
