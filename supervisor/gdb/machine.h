// A replay that runs forwards in small or large steps, and always knows its position.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/flight/capture.h"
#include "supervisor/gdb/goal.h"
#include "supervisor/gdb/tripwires.h"
#include "supervisor/gdb/x86_64/thread_registers.h"
#include "supervisor/replay/replay_session.h"

namespace samerun {

// Why the debugged process can go no further.
struct ReplayEnding {
  int signal = 0;
  std::optional<int> exit_code{};
  std::string reason{};  // If it is neither.
};

class Machine final : public ReplaySession {
 public:
  explicit Machine(const ReplayOptions& options);
  ~Machine() override;

  // Runs to the first instruction.
  void Start();
  // Debugs the process that runs now. Until this is called, every process is passed through.
  void Focus() { focus_slot_ = held_->slot(); }
  // `poll` is called often. It returns whether the user wants to interrupt, and may throw.
  void SetPoll(std::function<bool()> poll) { poll_ = std::move(poll); }
  bool interrupted() const { return interrupted_at_ != kNever; }
  void ClearInterrupt() { interrupted_at_ = kNever; }

  // Neither may be called after the ending. Step runs one instruction, and stops at the next, in
  // whichever thread that is. It ignores the breakpoints among the traps.
  Stop Run(const Goal& goal);
  Stop Step(const Goal& goal);

  const Position& position() const { return position_; }
  void Rename(Position same) { position_ = std::move(same); }
  const std::optional<ReplayEnding>& ending() const { return ending_; }
  // Whether the debugged process, or any if there is none yet, has execed since the last call.
  bool TakeExec() { return std::exchange(execed_, false); }
  const State& state() const { return world().state; }
  // The thread whose turn it is, if that is in the debugged process.
  ThreadId running() const;
  // The stretch that began when this thread last stopped running, or 0.
  std::uint64_t StretchAfter(ThreadId thread) const;
  std::uint64_t pc() const { return pc_; }
  Tracee& focus() { return *supervisor().TraceeIn(focus_slot_); }
  int pid() const { return state().processes[focus_slot_].pid; }  // As recorded.
  Tracee& holder() { return *held_; }
  // Those of the debugged process, oldest first.
  std::vector<const Thread*> Threads() const;
  ThreadRegisters RegistersOf(const Thread& thread);
  // What ended the process, or whose handler starts here. Only a fault has more than its number.
  siginfo_t LastSignal();
  // Whether one of the goal's traps is a breakpoint at this position.
  std::optional<Trigger> BreakpointHere(const Goal& goal);

  struct Saved {
    Snapshot snapshot;
    Position position;
    std::uint64_t pc;
  };
  // Null if no snapshot can be taken here.
  std::unique_ptr<Saved> Save(const Saved* similar);
  void Load(const Saved& saved);
  // The same, for another session to load. Its processes are made from one of `base`. A failure
  // throws UserError, and then only Load may follow.
  std::unique_ptr<Capture> TakeCapture();
  void LoadCapture(const FlightOrigin& capture, const RecordingReader& blocks, const Saved& base,
                   Position position, std::uint64_t pc);

  // Leaves the recording, until the next Load: memory may be changed, and positions mean nothing.
  void Divert() { diverted_ = true; }
  bool diverted() const { return diverted_; }
  // While diverted: has Run and Step go on from these registers, in the debugged process.
  void Impose(const ThreadRegisters& registers);
  // After such a run.
  ThreadRegisters ImposedRegisters() const;

  std::vector<SiteRequest> ExtraSites(Tracee& tracee, const MappedModule& mapping) override;
  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments) override;
  bool OnSignal(Tracee& tracee, const siginfo_t& info) override;
  void OnInterrupted(Tracee& tracee) override;
  std::int64_t OnTick() override;

 private:
  Debugger& shared() const { return world().control.debugger; }
  bool CanSave();
  void Prepare(const Goal& goal);
  void Hold(Tracee& tracee);
  void Resume();
  void Settle(bool moved);
  std::optional<ReplayEnding> EndingAt(Tracee& tracee, Request request, std::uint64_t argument);
  Stop Conclude(const Goal& goal, bool stepped);
  void Poll();

  std::function<bool()> poll_;
  std::uint32_t focus_slot_ = 0;
  Tracee* held_ = nullptr;  // The one that is stopped.
  Position position_;
  std::uint64_t pc_ = 0;
  std::optional<ReplayEnding> ending_;
  bool execed_ = false;
  bool diverted_ = false;
  std::uint64_t furthest_ = 0;  // The latest stretch that has begun.
  std::int64_t interrupted_at_ = kNever;
  Tripwires tripwires_{supervisor()};

  // Of the present run.
  std::int64_t deadline_ = kNever;
  bool interruptible_ = false;
  bool lost_ = false;
  int fault_ = 0;
};

}  // namespace samerun
