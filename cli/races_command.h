#pragma once

namespace samerun {

// For the supervisor of `record --store`, whose stdout leads nowhere: runs `samerun races` on
// these open files and waits for it. A failure is told, but is not the guest's.
void CheckAfterRecording(int recording, int store, bool quiet);

}  // namespace samerun
