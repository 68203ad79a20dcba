// The supervisor's side of `samerun guard`. A change is an input like any other: it takes effect
// between two windows, and a recording replays it.
#pragma once

#include <vector>

#include "schedstore/format/book.h"
#include "supervisor/trace/supervisor.h"

namespace samerun {

// A book of only guards, and the modules that they are in.
Book GuardsInForce(const Supervisor& supervisor);

// Has the agent add the guards that are in code which the guest has mapped, or drop them all.
// Returns a book of those. Throws UserError if there is no room for them.
Book PostGuards(Supervisor& supervisor, const std::vector<Guard>& guards, bool add);

}  // namespace samerun
