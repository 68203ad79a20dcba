// The three kinds of change that can be taken back between two runs. Each drops the snapshot at a
// change that it cannot undo.
#pragma once

#include <cstdint>
#include <optional>

#include "enforce/runtime/agent.h"
#include "enforce/search/board.h"

namespace samerun::agent::search {

using Performer = long (*)(const Call&);

// Mappings, in the first process.
void NoteOriginalMappings();
// Empty if it is no call about memory, and then it is not made.
std::optional<long> MapUndoably(const Call& call, Performer perform);
void UndoMappings();
// Whether the page will be unmapped when the calls are undone.
bool IsTransient(std::uint64_t page);
// Whether the run has unmapped some of the snapshot's memory.
bool HidesMemory();
// The thread stack that holds the address, if the C library mapped it; otherwise empty.
AddressRange StackAround(std::uint64_t address);

// Descriptors.
void NoteOriginalDescriptors();
// Before a call, in any process. False if it is no call on descriptors that can be undone.
bool PrepareDescriptors(const Call& call);
// A child may read any of them.
void NoteAllPositions();
bool UndoDescriptors();
bool DescriptorsAreOriginal();

// Files and folders, which are saved before they first change.
// Before a call, in any process. False if it is no call on a path that can be undone.
bool PreparePaths(const Call& call);
bool UndoPaths();

}  // namespace samerun::agent::search
