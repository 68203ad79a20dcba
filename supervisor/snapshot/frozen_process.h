// A copy of one guest process's private memory and registers, held by a fork that never runs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "supervisor/snapshot/x86_64/injection.h"
#include "supervisor/trace/tracee.h"

namespace samerun {

// Whether a status from wait() is the stop that PTRACE_INTERRUPT asks for.
bool IsInterruptStop(int status);

struct ForkOptions {
  // For clone(). In a replay nobody waits for children. A live guest would see the fork with
  // SIGCHLD; with 0 it does not, but the process must then collect it with an injected wait4.
  std::uint64_t flags = SIGCHLD;
  // Whether to look for MADV_DONTFORK and MADV_WIPEONFORK, which is slow: Control::fork_advised.
  bool advised = false;
  SignalSink on_signal{};
};

// Stops a lane that is asleep, or on its way there, for InjectCall. False if anything else stopped
// it first: that is then in `pending_status`.
bool Halt(Tracee& tracee);

// Runs `action` with a process of a replay stopped. Unless it is `stopped`, it is asleep, and goes
// back to sleep afterwards.
void WhileStopped(Tracee& tracee, const Tracee* stopped, const std::function<void()>& action);

// Forks a stopped tracee. The copy is traced and stopped, has the same registers and slot, and its
// own patcher. Shared mappings stay shared. Throws UserError if the kernel refuses.
std::unique_ptr<Tracee> ForkStopped(const Tracee& tracee, const ForkOptions& options);

class FrozenProcess {
 public:
  FrozenProcess(const Tracee& stopped, const ForkOptions& options)
      : copy_(ForkStopped(stopped, options)) {}
  FrozenProcess(FrozenProcess&&) noexcept = default;
  // Kills the fork, and waits for it.
  ~FrozenProcess();

  // Does not wait. False if the fork is gone already.
  bool Kill() const;

  // To read from, and to fork again.
  const Tracee& tracee() const { return *copy_; }

 private:
  std::unique_ptr<Tracee> copy_;
};

}  // namespace samerun
