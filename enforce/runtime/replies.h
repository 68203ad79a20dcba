// Small replies are held back until a helper sends them or the lane runs out of work, so that they
// do not hold up the rest of the window. To the client that is a little network delay.
#pragma once

#include "enforce/runtime/agent.h"
#include "enforce/syscalls/spec.h"

namespace samerun::agent {

// Holding gains nothing for a reply that comes in several sends.
inline constexpr std::uint32_t kUnheldAfterPieces = 16;

// Copies the data of a send on a connection, and returns its length; or 0, and the caller sends it.
// A reply is held only if the socket's buffer is known to have room for it.
long HoldReply(File& file, const Call& call, const Buffer& data);
// Ends the holding. The replies may still be on their way when it returns.
void ReleaseReplies();
// The same, and returns when they have gone out: before anything else may touch their sockets.
void FlushReplies();
// The guest computes for long between points: its replies should not wait for that.
void NoteLongStep();
// For admission: whether long steps have ceased, which is live, and what follows from that.
bool MayHoldAgain();
void HoldAgain();

}  // namespace samerun::agent
