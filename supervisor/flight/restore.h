// Starts a replay from a recording's snapshot.
#pragma once

#include "supervisor/flight/origin.h"
#include "supervisor/snapshot/snapshot.h"

namespace samerun {

// The only tracee must be a stub that is held at Request::kSnapshot. Replaces it with the saved
// processes, which stay stopped. Throws UserError if the snapshot cannot be put back.
void RestoreOrigin(const FlightOrigin& origin, const RecordingReader& recording,
                   Supervisor& supervisor, Session& session, SharedFiles files);

// The same for Capture::OfReplay. It replaces a guest whose holder is stopped, and leaves only the
// new holder stopped.
void RestoreReplay(const FlightOrigin& origin, const RecordingReader& blocks,
                   Supervisor& supervisor, Session& session, SharedFiles files);

}  // namespace samerun
