// A copy of the guest from before its second thread is created, which the agent puts back by
// itself. Every page that any run has written is copied back; the kernel's count of page faults
// tells when there may be more of those.
#pragma once

#include <cstdint>
#include <span>

#include "enforce/runtime/agent.h"
#include "enforce/search/board.h"

namespace samerun::agent::search {

// Later runs begin at `frame`. Does nothing if the guest has too much memory, or shares some.
void TakeSnapshot(const Frame& frame);
// The first process alone can put it back. The others end with each run.
bool OwnsSnapshot();
// False again once the guest has done something that cannot be undone.
bool HasSnapshot();
void DropSnapshot();
// The guest's calls since the snapshot must have been undone.
[[noreturn]] void RestoreSnapshot();

// Adds the pages that were first written since the last call. False if there is no snapshot, or
// no room for them.
bool TrackNewPages();
// The faults since TrackNewPages() were on the agent's own memory.
void IgnoreFaultsSoFar();
// The guest's mappings have changed, so `Job::pages` is out of date.
void ForgetPageList();

// What a tracked page held at the snapshot, or null.
const std::uint64_t* OriginalOf(std::uint64_t page);
// The first thread's, at the snapshot.
std::uint64_t OriginalStackPointer();

}  // namespace samerun::agent::search
