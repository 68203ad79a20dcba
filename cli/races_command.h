#pragma once

#include "cli/interrupt_watch.h"

namespace samerun {

// For the supervisor of `record --store`, whose stdout leads nowhere: runs `samerun races` on
// these open files and waits for it, or for Ctrl-C. A failure is told, but is not the guest's.
void CheckAfterRecording(int recording, int store, const InterruptWatch& interrupt, bool quiet);

}  // namespace samerun
