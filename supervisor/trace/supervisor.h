// The tracer's loop: execs, forks, traps, signals and deaths. Nothing frequent comes here.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "supervisor/trace/session.h"
#include "supervisor/trace/shared_world.h"
#include "supervisor/trace/tracee.h"

namespace samerun {

inline constexpr std::uint32_t kFirstProcessSlot = 1;

// Nanoseconds on CLOCK_MONOTONIC.
std::int64_t MonotonicNow();

class Supervisor {
 public:
  // `doorbell` wakes the lane that waits for input; it is -1 in a replay, which takes no messages.
  // Create this before any thread, since it blocks SIGCHLD.
  Supervisor(World& world, int doorbell);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // Starts tracing the process that will exec the guest. Throws UserError if that is forbidden.
  void Attach(pid_t pid);
  // Undoes Attach, so that the process can exit by itself.
  void Release();
  // Returns when the last guest process has ended, or after Abort.
  void Run(Session& session);
  // The same, but it returns after Hold too, and kills nothing. Call Continue on the held tracee
  // before the next call.
  void RunUntilHeld(Session& session);
  // From a session's callback: leaves that tracee stopped.
  void Hold() { held_ = true; }
  // Deals with a stopped tracee's `pending_status`, or else resumes it.
  void Continue(Tracee& tracee);
  // Takes over a process that is traced already.
  Tracee& Adopt(std::unique_ptr<Tracee> tracee);
  // Kills the guest and makes Run return.
  void Abort();
  // After an exception from Run: has the first process exit with this status. The others die with
  // us.
  void ExitGuest(int status);
  // Kills one process and forgets it.
  void Remove(Tracee& tracee);
  void RemoveAll();

  // Hands the agent a signal that stopped the tracee.
  void PostSignal(Tracee& tracee, const siginfo_t& info);
  // The agent takes it when it next admits input.
  void Post(const Message& message);
  // Has Session::OnInterrupted called soon.
  void Interrupt(const Tracee& tracee) const;

  World& world() const { return world_; }
  Tracee* TraceeIn(std::uint32_t slot) const;
  // The one whose turn it is, unless that has just died.
  Tracee* Holder() const { return TraceeIn(world_.control.holder); }
  const std::map<pid_t, std::unique_ptr<Tracee>>& tracees() const { return tracees_; }
  std::uint64_t stops() const { return stops_; }

 private:
  bool HandleNextEvent();
  void OnStop(Tracee& tracee, int status);
  void OnExec(Tracee& tracee);
  void OnFork(Tracee& parent);
  void OnDeath(Tracee& tracee, int status);
  void PatchSoon(Tracee& tracee, std::uint64_t address, SiteKind kind);
  void OnSyscallTrap(Tracee& tracee);
  bool OnBreakpoint(Tracee& tracee);
  // Returns the signal to deliver, or 0.
  int OnSignal(Tracee& tracee, const siginfo_t& info);
  int OnFault(Tracee& tracee, const siginfo_t& info);
  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments);
  bool MapCode(Tracee& tracee, const RequestArguments& arguments);
  void ReassignTurn();
  void Forget(Tracee& tracee);

  World& world_;
  int doorbell_;
  Session* session_ = nullptr;
  std::map<pid_t, std::unique_ptr<Tracee>> tracees_;
  std::map<std::uint32_t, Tracee*> by_slot_;
  std::map<pid_t, int> early_stops_;  // Of children whose fork has not been reported yet.
  std::uint64_t stops_ = 0;
  std::uint64_t unpatched_traps_ = 0;
  bool aborted_ = false;
  bool held_ = false;
};

}  // namespace samerun
