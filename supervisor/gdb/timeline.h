// Moves the debugged process forwards and backwards. To go backwards it runs again from a
// checkpoint, once to find the position that it wants and once to get there.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/gdb/checkpoint_files.h"
#include "supervisor/gdb/checkpoints.h"
#include "supervisor/gdb/machine.h"

namespace samerun {

// Why a move stopped.
struct Event {
  enum Kind { kArrived, kTrap, kSignal, kExec, kInterrupt, kBeginning, kEnding } kind;
  ThreadId thread = ThreadId::kNone;  // If it is not the running one.
  Trigger trigger{};
  int signal = 0;
};

using Traps = std::vector<Trigger>;

// History starts at the process's last exec, or its fork.
class Timeline {
 public:
  // Runs to the start of a process: the first one if `process` is empty, or else the one with this
  // pid or program name. Throws UserError if there is none. Checkpoints are kept for later sessions
  // beside the file `keep_beside`, unless that is empty.
  Timeline(Machine& machine, const std::string& process, std::string keep_beside);

  // These two must not be called at the ending. `handlers` are the signals to stop for.
  Event Continue(const Traps& traps, SignalSet handlers = 0);
  // Runs the thread's next instruction. A thread that is parked only comes to the end of its wait.
  Event Step(ThreadId thread, const Traps& traps);
  Event ReverseContinue(const Traps& traps);
  // To before the thread's last instruction. Other threads stop it with watchpoints only.
  Event ReverseStep(ThreadId thread, Traps traps);
  // To the process's first instruction in this window or a later one. It stops at an exec on the
  // way.
  Event GoToWindow(std::uint64_t window);
  void GoToBeginning() { Seek(checkpoints_.first().position()); }

  // Lets the machine leave the recording, and brings it back to where it did.
  void Divert();
  void Rejoin();

 private:
  using Visitor = std::function<bool(const Stop& stop, bool arrived)>;
  struct Scanned {
    std::optional<Sighting> last;
    bool complete;
  };
  struct Nearer {
    Position position;
    bool adjacent;
  };

  const Position& here() const { return machine_.position(); }
  Stop Move(Goal goal, bool step);
  void Keep(std::int64_t after);
  void BeginHistory();
  Event Forward(Goal goal, bool step);
  void NameInterruption(const Position& from, std::int64_t duration);

  void Recall(std::uint64_t from, std::uint64_t StoredCheckpoint::*field, std::uint64_t limit);
  Event ArriveAtWindow(std::uint64_t window);
  void PrepareStepBack();
  void Seek(Position to);
  bool Follow(const Position& to, Goal goal = {}, const Visitor& visit = {});
  Scanned Scan(const Position& to, const Goal& goal, int budget);
  std::optional<Sighting> Search(const Position& from, const Position& to, const Goal& goal);
  std::optional<Sighting> FindLast(const Traps& traps, std::uint64_t since);
  Nearer Approach(const std::optional<Trigger>& trigger, int steps);
  Position Preceding(const Position& to);
  Event Land(const Sighting& sighting);

  Machine& machine_;
  const std::string keep_beside_;
  Checkpoints checkpoints_;
  std::optional<CheckpointFiles> files_;
  std::int64_t time_ = 0;       // As in a checkpoint.
  std::int64_t kept_time_ = 0;  // Of the last one that was taken or loaded.
  Position diverted_at_;
};

}  // namespace samerun
