// The birth and death of guest threads and processes.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

// A process's first thread has its pid for a tid. The others count from past the largest pid.
inline constexpr int kFirstVirtualTid = 1 << 22;

// Null if there are too many. The thread is not runnable yet.
Thread* NewThread(Process& process);
void RemoveThread(Thread& thread);
Thread* FindThread(int tid);
Process* FindProcess(int pid);
// `name` is in the guest, and holds at most `size` characters.
long NameThread(Thread& thread, GuestPtr<char> name, std::uint64_t size);

// Makes the calling kernel thread the lane of the process in this slot.
void BecomeLane(std::uint32_t process_slot, bool borrowed);

[[noreturn]] void EndThread(int status);
[[noreturn]] void EndProcess(int status);
[[noreturn]] void DieBySignal(int signal);
// Ends this process after the supervisor has reported that the guest is deadlocked.
[[noreturn]] void EndDeadlock();
// Has the kernel carry out a signal's default action on this process.
void RaiseInKernel(int signal);
void ForgetProcess(Process& process);
// The same for a process that the kernel has ended, whose parent is told.
void BuryProcess(Process& process, int status);

}  // namespace samerun::agent
