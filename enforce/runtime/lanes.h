// Several lanes. The first lane of a process does all that is ordered. A thread whose next step is
// known to be long takes it on another lane, and rejoins at the logical time that the step's stored
// cost gives, however long it really took. So only computation overlaps, and no order depends on
// timing. For the same reason a thread may be recalled to the first lane at any moment.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent {

// What the first lane calls at a site, if the guest has several lanes or is learning costs.
void OnSiteWithLanes(Frame& frame);

// The thread no longer keeps code from being patched. Any lane may call this.
void NoteBack(Thread& thread);

// For admission. The thread that rejoins next, or null.
inline Thread* NextToRejoin() { return state.away.front(); }
// Whether its step has ended. Live.
bool HasArrived(const Thread& thread);
// When a step that has not ended will be cut short, on CLOCK_MONOTONIC.
std::int64_t RecallTime(const Thread& thread);
// Makes the thread runnable. If its step has not ended, the rest of it runs on the first lane.
void Rejoin(Thread& thread);

}  // namespace samerun::agent
