#pragma once

#include <string>

namespace samerun {

// For the supervisor of `record --store`, whose stdout leads nowhere: runs `samerun races` and
// waits for it. A failure is told, but is not the guest's.
void CheckAfterRecording(const std::string& recording, const std::string& store, bool quiet);

}  // namespace samerun
