// Kernel threads that make blocking calls, so that the lane can run other guest threads.
#pragma once

#include "enforce/runtime/agent.h"
#include "enforce/syscalls/spec.h"

namespace samerun::agent {

// Blocks the running thread until the call's end is admitted, and returns its live result. In a
// replay there is no call and the result means nothing.
long RunOnHelper(const Call& call, Wait wait, const Buffer& output);

// The same for other work, which gets the address of memory of its own. `prepare` and `collect`
// run on the lane. Null if there is no helper to be had.
struct Helper;
using HelperWork = void (*)(std::uint64_t room);
using ThreadWork = void (*)(std::uint64_t room, Thread& thread);
Helper* StartOnHelper(HelperWork prepare, ThreadWork work);
// Interrupts the work if it has not ended.
void FinishOnHelper(Helper& helper, HelperWork collect);

// Has a helper that belongs to no thread call `work`, unless it is about to, or there is no helper
// or no other core to be had.
void StartOnAnotherCore(void (*work)());

// For admission. HelperIsDone is live.
bool HelperIsDone(const Thread& thread);
void NoteHelperDone(Thread& thread);
// Once the guest goes by real time, threads need not wait for their turn in logical time.
void ReleaseFinishedHelpers();

// Ends every helper of this process. New ones inherit the lane's rights, so a change of rights
// made after this reaches them all.
void RetireHelpers();
// A forked process has none.
void ForgetHelpers();

}  // namespace samerun::agent
