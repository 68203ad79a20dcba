// All of a replayed guest at one moment, to go back to any number of times. A replay makes no real
// syscalls, so memory and registers are all that there is to it.
#pragma once

#include <array>
#include <vector>

#include "supervisor/snapshot/frozen_process.h"
#include "supervisor/snapshot/sparse_image.h"
#include "supervisor/trace/supervisor.h"

namespace samerun {

// The parts of the world's file that a snapshot needs: all but the bytes of the journal.
std::array<FileRange, 2> WorldRanges();

inline constexpr FileRange kStateRange{offsetof(World, state),
                                       PageCeiling(offsetof(World, state) + sizeof(State))};
inline constexpr FileRange kSharedRegionsRange{kFirstSharedRegion * kRegionSize,
                                               PageFloor(INT64_MAX)};

// The files through which a replay's processes share memory.
struct SharedFiles {
  int world;
  int regions;  // kFilesFd.
};

// Forks each process. The one that holds the turn must be stopped.
std::vector<FrozenProcess> FreezeReplay(Supervisor& supervisor);

// The process that holds the turn must be stopped, and stays so; the others go on sleeping. The
// guest must have been started with Control::restorable.
class Snapshot {
 public:
  // False while a vfork child borrows its parent's memory.
  static bool IsPossible(const Supervisor& supervisor);

  // `similar` may be null; what has not changed since then is stored once.
  Snapshot(Supervisor& supervisor, SharedFiles files, const Snapshot* similar);

  // Replaces the guest with a copy of this one, and empties the journal's ring.
  void Restore(Supervisor& supervisor) const;

 private:
  SharedFiles files_;
  std::vector<FrozenProcess> processes_;
  std::vector<SparseImage> world_;
  SparseImage regions_;
};

}  // namespace samerun
