// The triggers of one run of a replay: sets them, and tells afterwards which have fired. An
// instruction in a module gets a probe, which the agent counts; all else takes a debug register.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "supervisor/gdb/goal.h"
#include "supervisor/trace/supervisor.h"

namespace samerun {

// The trigger for the instruction that the process has at this address now.
Trigger BreakpointAt(const Tracee& tracee, std::uint64_t address);

// `held` is the process that is stopped, and `focus_slot` is that of the debugged one.
class Tripwires {
 public:
  explicit Tripwires(Supervisor& supervisor) : supervisor_(supervisor) {}

  // Before each run: forgets the last, and sets the debug registers.
  void Arm(const Goal& goal, const Tracee& held, std::uint32_t focus_slot);
  // After that, unless the run is a single step.
  void PlantProbes(const Goal& goal, Tracee& held, std::uint32_t focus_slot);
  // For a module that is mapped during the run.
  void AddSitesIn(const Tracee& tracee, const MappedModule& mapping,
                  std::vector<SiteRequest>& requests) const;
  void ForgetProbes() { probes_.clear(); }
  // A fork and an exec clear a process's debug registers.
  void ForgetRegisters() { armed_.clear(); }
  void ForgetRegistersOf(const Tracee& tracee) { armed_.erase(tracee.pid()); }
  bool IsArmed(const Tracee& tracee) { return !armed_[tracee.pid()].empty(); }

  // `fired` has a bit for each debug register.
  void NoteFired(const Tracee& tracee, unsigned fired, bool by_agent);
  // Has the agent stop at the next pass of the goal's hop, if it counts those.
  void CutHopShort();

  // After the run, which has ended at `pc`.
  bool saw_access() const { return !accesses_.empty(); }
  // The hop that has led here from the start of the run, or of the stretch if that is later. The
  // goal's own is preferred.
  std::optional<Hop> HopTo(const Tracee& held, std::uint64_t pc, const Goal& goal,
                           bool same_stretch) const;
  // The passes of the goal's hop, if the agent counts those.
  std::optional<std::uint64_t> CountedHop() const;
  // As in Stop, for a run that began at `from` and has ended in `stretch`.
  std::optional<Sighting> LastLogged(const Position& from, std::uint64_t stretch,
                                     std::uint64_t pc) const;
  std::optional<Sighting> LastAccess(const Goal& goal, const Position& here) const;

 private:
  struct Access {
    Trigger trigger;
    ThreadId thread;
    std::uint64_t stretch;  // kNoLimit for one by the agent.
  };

  Debugger& agent() const { return supervisor_.world().control.debugger; }
  const State& state() const { return supervisor_.world().state; }

  Supervisor& supervisor_;
  std::map<pid_t, std::vector<Trigger>> armed_;
  std::vector<Trigger> probes_;  // In the order of the agent's.
  bool hop_is_probe_ = false;    // Then it is the first.
  std::vector<Access> accesses_;
  std::uint64_t executed_in_ = kNoLimit;  // The stretch in which a kExecute trigger fired.
};

}  // namespace samerun
