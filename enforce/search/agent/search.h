// The agent's part in a search. Call these only if `control.searching`.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"
#include "enforce/search/board.h"

namespace samerun::agent::search {

inline Board& TheBoard() { return *reinterpret_cast<Board*>(kBoardAddress); }
inline Job& ThisJob() { return TheBoard().jobs[control.search_job]; }

// After each exec. The `first` one begins a run.
void Boot(bool first);
// At each step, before its decision. False while the guest has had only one thread.
bool ReachStep(const Thread& from);
// An index into the candidates, whose threads are `threads`. It may end the run instead.
std::uint32_t Choose(const Decision& decision, Thread* const* threads);
// Makes a syscall for the guest through `perform`, or does without.
long Perform(const Call& call, long (*perform)(const Call&));
// Returns only if this is not the end of the run.
void EndProcess(int wait_status);

}  // namespace samerun::agent::search
