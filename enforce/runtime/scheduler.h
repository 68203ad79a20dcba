// The one scheduler of a guest. By its default rule a thread runs until it blocks, yields or has
// passed a slice of points, and threads run in the order in which they became able to.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"
#include "enforce/runtime/clock.h"

namespace samerun::agent {

// Lets other threads run until this one is woken, `deadline` passes or a signal comes for it.
WakeReason Block(Wait wait, ThreadQueue* queue = nullptr, const Deadline& deadline = {});
// Makes a blocked or new thread runnable.
void Wake(Thread& thread, WakeReason reason = WakeReason::kReady);
void WakeAll(ThreadQueue& queue);
// Takes a thread out of every queue, for good.
void Unschedule(Thread& thread);
// Runs other threads, and never again the one whose stack this is. `last` is a copy of it.
[[noreturn]] void LeaveForGood(Thread& last);
// Gives the lane of a new process over to the scheduler.
[[noreturn]] void JoinSchedule();

// The running thread waits for another one, so that one should run.
void Yield();
// One pass of a loop that may be waiting: many in a row are a yield.
void Pause();
// Ends the running thread's slice.
void Preempt();

// Counts a point, and ends the slice or the window if either is used up.
void DecideAtPoint();
inline void Point() {
  if (++state.points >= state.next_decision || control.urgent.load(std::memory_order_relaxed) ||
      control.next_async_point != 0) {
    DecideAtPoint();
  }
}
// Uses up as much of the slice and the window as so many points would.
void SpendPoints(std::uint64_t points);
void StartWindowBudget();

// The running thread is about to do `operation` on `object`, from the guest address `address`.
// This is where it is matched against its path, and where a policy may switch threads.
void TakeStep(Operation operation, std::uint64_t address, std::uint64_t object);

}  // namespace samerun::agent
