// The lane's wait for the kernel to report files as ready. All of this is beneath the journal.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>

#include "enforce/runtime/agent.h"

namespace samerun::agent {

inline bool HasMessages() { return control.messages_taken != control.messages_posted; }

using Events = std::array<epoll_event, 512>;

// Waits up to `timeout` for files to become ready, and returns how many it has put into `events`.
// They are sorted by slot: the order of a window must not depend on the order of arrival.
std::uint32_t AwaitEvents(Events& events, std::int64_t timeout);

}  // namespace samerun::agent
