// Windows: all that comes from outside reaches the guest here, in batches.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

enum class Admission {
  kNow,   // Take what is ready.
  kWait,  // No thread can run: wait for something. It may still wake nobody.
};

// Ends a window and opens the next, with the requests, timers, finished calls and signals that
// are ready.
void Admit(Admission admission);
// Lets other threads run until the next window opens. False if a signal came first.
bool AwaitAdmission();
// Takes the supervisor's messages at once, as when the running thread has caused one.
void TakeMessages();
// Ends a thread's timed wait ahead of other timers, though not before its time.
void ExpireEarly(Thread& thread);

}  // namespace samerun::agent
