// Keeps the kernel's view of the guest such that the snapshot can be put back: each syscall is
// harmless, or can be undone, or else drops the snapshot.
#pragma once

#include "enforce/search/agent/undo.h"

namespace samerun::agent::search {

// At the snapshot.
void NoteOriginalState();
long PerformUndoably(const Call& call, Performer perform);
// False if the snapshot cannot be restored.
bool UndoCalls();
// Whether memory shows all that the first process has done: it has read no file, for one.
bool MemoryTellsAll();

}  // namespace samerun::agent::search
