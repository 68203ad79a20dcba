// Has a stopped tracee make syscalls for the supervisor, at the agent's gate.
#pragma once

#include <array>
#include <csignal>
#include <cstdint>
#include <functional>

#include "supervisor/trace/tracee.h"

namespace samerun {

inline constexpr std::uint64_t kUserSpaceEnd = 0x7fff'ffff'f000;

// Takes a signal that stopped the tracee on the way. The tracee never gets it.
using SignalSink = std::function<void(const siginfo_t&)>;

// The tracee must be stopped by a signal or by PTRACE_INTERRUPT, and not at an exec or a fork.
// Afterwards its registers are as before, and it goes back to sleep if it was asleep. Returns the
// kernel's result, or -ESRCH if it has died. `child` gets the pid of a process that the call made.
long InjectCall(const Tracee& tracee, long number, const std::array<std::uint64_t, 6>& arguments,
                const SignalSink& on_signal = {}, pid_t* child = nullptr);

}  // namespace samerun
