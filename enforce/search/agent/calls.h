// What each syscall of the guest's means to a search.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"
#include "enforce/search/board.h"

namespace samerun::agent::search {

bool Forks(const Call& call);
bool OpensToWrite(const Call& call);
// It leaves nothing behind but what is in the world, a new descriptor or a new process.
bool IsHarmless(const Call& call);
// What it changes ends with its process.
bool IsPrivate(const Call& call);
// It changes the working folder, the umask or an interval timer.
bool IsSetting(const Call& call);
// The search gives the guest /dev/null for stdout and stderr.
bool IsDiscarded(int fd);

// What the call does with files, pipes, sockets or signals, through which threads can meet.
enum class Sharing : std::uint8_t { kNone, kLooks, kChanges };
Sharing SharingOf(const Call& call);

// Whether a guest that has only ever had one thread is to be saved before this call.
bool CallsForSnapshot(const Call& call, Rewinding rewinding);

}  // namespace samerun::agent::search
