// Guards: a lock that a unit of work lets go of midway stays closed to other threads until the
// unit's next critical section has ended.
#pragma once

#include <cstdint>

#include "enforce/shared/guest.h"

namespace samerun {

struct Guards {
  struct Hold {
    Thread* thread;
    ThreadId id;  // Tells whether that thread still lives.
    Process* process;
    std::uint64_t lock;
    Site first;
    std::uint64_t second_lock;  // 0 until the thread has asked for it.
    std::uint64_t since;        // A count of points.
    std::int64_t sleep_ends;    // How long it may sleep while others wait; 0 until it does.
  };

  FixedVector<Guard, kMaxGuards> stored;
  FixedVector<Hold, kMaxThreads> holds;  // At most one for each thread, and for each lock.
  ThreadQueue waiters;
  std::uint64_t waits;
  std::uint64_t gave_way;
};

}  // namespace samerun
