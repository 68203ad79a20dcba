// All that the rest of the agent needs from the CPU and from the kernel's calling convention.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "enforce/shared/guest.h"
#include "enforce/x86_64/frame.h"

extern "C" void samerun_on_site(samerun::Frame& frame);
extern "C" bool samerun_copy(void* to, const void* from, std::size_t size);

namespace samerun::agent {

using Arguments = std::array<std::uint64_t, 6>;

// Enters the agent's gate or its trap with a syscall's registers.
#define SAMERUN_CALL(target, number, arguments)                                                    \
  register std::uint64_t r10 asm("r10") = (arguments)[3];                                          \
  register std::uint64_t r8 asm("r8") = (arguments)[4];                                            \
  register std::uint64_t r9 asm("r9") = (arguments)[5];                                            \
  asm volatile("call " target                                                                      \
               : "+a"(number)                                                                      \
               : "D"((arguments)[0]), "S"((arguments)[1]), "d"((arguments)[2]), "r"(r10), "r"(r8), \
                 "r"(r9)                                                                           \
               : "rcx", "r11", "memory")

inline long Gate(long number, const Arguments& arguments) {
  SAMERUN_CALL("samerun_gate", number, arguments);
  return number;
}

inline long AskTrap(long request, const Arguments& arguments) {
  SAMERUN_CALL("samerun_ask", request, arguments);
  return request;
}
#undef SAMERUN_CALL

inline Lane& ThisLane() {
  Lane* lane = nullptr;
  asm volatile("mov %%gs:%c1, %0" : "=r"(lane) : "i"(offsetof(Lane, self)));
  return *lane;
}

// 0 if reading the counter would fault.
inline std::uint64_t Cycles() { return ThisLane().cycles_trapped ? 0 : __builtin_ia32_rdtsc(); }

inline std::uint32_t Checksum(std::uint32_t sum, std::uint64_t value) {
  return __builtin_ia32_crc32di(sum, value);
}

inline Arguments SyscallArguments(const Frame& frame) {
  const auto& r = frame.registers;
  return {r[kRdi], r[kRsi], r[kRdx], r[kR10], r[kR8], r[kR9]};
}

// Makes the calling kernel thread this lane, and takes the guest's faults from here on.
void EnterLane(Lane& lane);
// Leaves in `frame` what the syscall instruction itself changes.
void CompleteSyscall(Frame& frame);

// A context for the first instruction after an exec.
void InitializeContext(Context& context, std::uint64_t entry, std::uint64_t stack_pointer);
// A context that returns 0 from the syscall which the running thread is in.
void CloneContext(Context& child);
// Runs `to`, and returns when something switches back.
void SwitchContext(Context& to);
// The same, from a stack that is never needed again.
[[noreturn]] void StartContext(Context& to);
// DigestOfVectors() of the running thread.
std::uint64_t VectorDigest();

// Running a thread's step on a helper, which has `room` bytes at this address to itself.
// On the first lane, before and after:
void PrepareStepElsewhere(std::uint64_t room);
void TakeStepBack(std::uint64_t room);
// On the helper. Returns when the thread has entered the agent, trapped or been interrupted.
bool RunStepElsewhere(std::uint64_t room);  // Whether it ended at a site.
// Makes a frame look as if its thread had been recalled before it started.
void MarkRecalled(Frame& frame);

// Starts a kernel thread with clone() that calls `function(argument)` on the given stack.
long StartKernelThread(std::uint64_t flags, std::uint64_t stack_end, int* tid,
                       void (*function)(void*), void* argument);

// Sets `frame` up to run a handler, with the kernel's signal frame below `stack_top`. False if the
// stack cannot be written.
bool PushSignalFrame(Frame& frame, const SignalAction& action, const Fault& fault,
                     std::uint64_t stack_top, SignalSet mask, const stack_t& alternate_stack);
// Undoes that for rt_sigreturn.
bool PopSignalFrame(Frame& frame, SignalSet& mask, stack_t& alternate_stack);
inline constexpr std::uint64_t kRedZone = 128;

// Does the work of an instruction that reads a clock, a random number or the CPU's identity.
void EmulateInstruction(Frame& frame);

// Makes rdtsc fault in this process, since generated code is not searched for it.
void TrapCycleCounter();
void AllowCycleCounter();

// The signal that interrupts a helper's call. The lane's own are the supervisor's business.
inline constexpr int kHelperInterrupt = SIGSYS;

}  // namespace samerun::agent
