// What the files that implement machine.h share, and the labels of entry.S.
#pragma once

#include <ucontext.h>

#include <csignal>
#include <cstdint>

#include "enforce/runtime/agent.h"

extern "C" {
#pragma GCC visibility push(hidden)
void samerun_switch_stack(std::uint64_t* save, std::uint64_t stack_pointer);
void samerun_first_resume();
void samerun_resume();
void samerun_helper_start();
void samerun_signal_return();
extern const char samerun_copy_end[], samerun_copy_failed[];
#pragma GCC visibility pop
}

namespace samerun::agent {

inline std::uint64_t ThreadPointer() { return __builtin_ia32_rdfsbase64(); }

// Makes samerun_switch_stack "return" into `start` with the stack pointer at the frame.
void PrepareFirstResume(Context& context, void (*start)() = samerun_first_resume);

// In a signal handler: has the thread enter the agent when the handler returns.
void EnterThroughDetour(Lane& lane, greg_t* registers, const SiteDescriptor& detour);
// The handler's work on a helper that is running a step.
void OnSignalElsewhere(const siginfo_t& info, greg_t* registers);

}  // namespace samerun::agent
