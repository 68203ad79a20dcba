#pragma once

#include <csignal>
#include <functional>

#include "supervisor/trace/tracee.h"

namespace samerun {

// Maps the agent into a tracee at its exec stop and sets it to boot. False if it died meanwhile.
// `on_signal` takes each signal that stops it on the way.
bool InjectAgent(Tracee& tracee, int image_fd, int world_fd,
                 const std::function<void(const siginfo_t&)>& on_signal);

}  // namespace samerun
