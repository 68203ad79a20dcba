// The seccomp filters. Both stay with the guest and all that it starts.
#pragma once

#include <linux/filter.h>

#include <vector>

namespace samerun {

using Filter = std::vector<sock_filter>;

// Traps every syscall that is not made from the agent's gate.
Filter GateFilter();
// Allows only what a replay needs, wherever the call is made from: nothing that reaches the
// network, a file or another process. Only stdout and stderr can be written.
Filter ConfinementFilter();

// False, with errno set, on failure. After GateFilter(), the caller can use only GateCall().
bool InstallFilter(const Filter& filter);
// Maps the agent's code into this process, for its gate.
void MapGate(int image_fd);
long GateCall(long number, const void* first, const void* second = nullptr,
              const void* third = nullptr, const void* fourth = nullptr, long fifth = 0);

}  // namespace samerun
