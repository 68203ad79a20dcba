// Following a guest that gives up root.
#pragma once

#include "supervisor/trace/supervisor.h"

namespace samerun {

// If we are root, and every guest process has become the same other user for good, we become that
// user too, with no capabilities.
//
// Such a guest is not dumpable, so only root could open the memory of its later children, or the
// files that it maps later. A small process, the opener, stays behind for that. It is the same
// user, with CAP_SYS_PTRACE and CAP_DAC_OVERRIDE, and serves only processes that we trace.
void FollowGuestsRights(const Supervisor& supervisor);

}  // namespace samerun
