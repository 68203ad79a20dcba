// Moves the debugged process forwards, or to any position, and keeps checkpoints on the way.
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
  // A place that is likely to be wanted again is kept if it took this long to reach.
  static constexpr std::int64_t kWorthKeeping = 3 * kMillisecond;

  // Begins where the machine is. Checkpoints are kept for later sessions beside the file
  // `keep_beside`, unless that is empty.
  Timeline(Machine& machine, std::string keep_beside);

  // These two must not be called at the ending. `handlers` are the signals to stop for.
  Event Continue(const Traps& traps, SignalSet handlers = 0);
  // Runs the thread's next instruction. A thread that is parked only comes to the end of its wait.
  Event Step(ThreadId thread, const Traps& traps);
  // To the process's first instruction in this window or a later one. It stops at an exec on the
  // way.
  Event GoToWindow(std::uint64_t window);
  const Position& beginning() const { return checkpoints_.first().position(); }
  void GoToBeginning() { Seek(beginning()); }

  // Ends in a later stretch if `to` is the start of one that has no instructions.
  void Seek(Position to);
  // Runs on to `to`, unless `visit` gives up on the way.
  using Visitor = std::function<bool(const Stop& stop, bool arrived)>;
  bool Follow(const Position& to, Goal goal = {}, const Visitor& visit = {});
  // One run or step of the machine, which ends early when a checkpoint is due.
  Stop Move(Goal goal, bool step);
  // Takes a checkpoint, if the machine has run for so long since the last.
  void Keep(std::int64_t after = kWorthKeeping);
  // The last that leads to `to` and is not `to`. This may move the machine.
  std::optional<Position> CheckpointBefore(const Position& to);

  // Lets the machine leave the recording, and brings it back to where it did.
  void Divert();
  void Rejoin();

 private:
  const Position& here() const { return machine_.position(); }
  void BeginHistory();
  Event Forward(Goal goal, bool step);
  void NameInterruption(const Position& from, std::int64_t duration);

  void Recall(std::uint64_t from, std::uint64_t StoredCheckpoint::*field, std::uint64_t limit);
  Event ArriveAtWindow(std::uint64_t window);
  void PrepareStepBack();

  Machine& machine_;
  const std::string keep_beside_;
  Checkpoints checkpoints_;
  std::optional<CheckpointFiles> files_;
  std::int64_t time_ = 0;       // As in a checkpoint.
  std::int64_t kept_time_ = 0;  // Of the last one that was taken or loaded.
  Position diverted_at_;
};

}  // namespace samerun
