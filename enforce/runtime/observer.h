// Where racemem's half of the agent comes in. Only a replay is really observed.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

inline bool Observed() { return control.observing != Observing::kNothing; }

// Runs in place of `serve`, and calls it unless the site is the observer's own.
void ObserveSite(Frame& frame, void (*serve)(Frame&));
long ObserveSyscall(const Call& call, long (*serve)(const Call&));
// Before a thread's first instruction, and the first after an exec.
void ObserveStart(Frame& frame);
// Before the lane enters the running thread's context.
void ObserveSwitch();
// In the fault handler. True if the fault was the observer's doing, and is now remedied.
bool ObserveFault(const siginfo_t& info, std::uint64_t error_code);

}  // namespace samerun::agent
