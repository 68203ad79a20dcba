// A hash of all that decides what the guest does next, for pruning an exhaustive search. It leaves
// out what differs between equal states: dead parts of stacks, and the counters inside condition
// variables and barriers.
#pragma once

#include <cstdint>

#include "enforce/search/decision.h"

namespace samerun::agent::search {

// At every decision of a run that will be hashed.
void NotePlace(const Decision& decision);
// 0 if some of the state is in the kernel.
std::uint64_t HashState(const Decision& decision);
// When a run begins from the snapshot.
void ForgetPlaces();

}  // namespace samerun::agent::search
