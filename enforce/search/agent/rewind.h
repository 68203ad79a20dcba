// Keeps the kernel's view of the guest such that the snapshot can be put back: each syscall is
// harmless, or can be undone, or else drops the snapshot.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"
#include "enforce/search/board.h"

namespace samerun::agent::search {

// At the snapshot.
void NoteOriginalMappings();
long PerformUndoably(const Call& call, long (*perform)(const Call&));
// False if the snapshot cannot be restored.
bool UndoCalls();

// Whether the page will be unmapped when the calls are undone.
bool IsTransient(std::uint64_t page);
// Whether memory shows all that this run has done: it has read no file, for one.
bool MemoryTellsAll();
// The thread stack that holds the address, if the C library mapped it; otherwise empty.
AddressRange StackAround(std::uint64_t address);

}  // namespace samerun::agent::search
