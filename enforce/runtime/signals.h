// The guest's signals. The kernel delivers none: the supervisor passes on those from outside, and
// a handler runs only when its thread leaves the agent.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

inline constexpr SignalSet kUnblockable = SignalBit(SIGKILL) | SignalBit(SIGSTOP);
inline constexpr int kAutoDisarm = static_cast<int>(1U << 31);  // A flag of sigaltstack.

// Queues a signal for a process, or for one of its threads. False if too many are queued.
bool PostSignal(Process& process, Thread* thread, const siginfo_t& info);
void PostOutsideSignal(Process& process, const siginfo_t& info);
// Tells a process's parent that it has exited, stopped or continued.
void PostChildSignal(Process& child, int code, int status);
// Takes the first of `wanted` that is pending for the running thread.
bool TakeSignal(SignalSet wanted, siginfo_t& info);
// Discards pending signals: those of one thread, or with a null `thread` all in the process.
void DiscardSignals(Process& process, Thread* thread, SignalSet signals);
bool IsIgnored(const Process& process, int signal);

void SetMask(SignalSet mask);
// Sets a mask for the rest of this syscall. Returns 0 or an errno.
long SetMaskForCall(GuestPtr<SignalSet> mask, std::uint64_t size);
// Gives signals that the running thread will no longer take to other threads.
void RetargetSignals(SignalSet signals);

bool OnAlternateStack(const Thread& thread, std::uint64_t stack_pointer);
// Remembers which thread a POSIX timer signals.
void DirectTimer(int timer, int tid);

// Runs default actions and sets handlers up. `interrupted` is the number of a syscall that ended
// with a restart code, or -1.
void DeliverSignals(int interrupted);
void DeliverFault(const Fault& fault);

}  // namespace samerun::agent
