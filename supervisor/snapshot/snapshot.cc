#include "supervisor/snapshot/snapshot.h"

#include <algorithm>
#include <cstddef>

namespace samerun {

std::array<FileRange, 2> WorldRanges() {
  constexpr std::uint64_t kRing =
      offsetof(World, control) + offsetof(Control, journal) + offsetof(JournalRing, bytes);
  return {{{0, PageCeiling(kRing)},
           {PageFloor(kRing + JournalRing::kSize), PageCeiling(sizeof(World))}}};
}

bool Snapshot::IsPossible(const Supervisor& supervisor) {
  return std::ranges::all_of(supervisor.tracees(), [](const auto& entry) {
    return entry.second->shared_patcher().use_count() == 1;
  });
}

std::vector<FrozenProcess> FreezeReplay(Supervisor& supervisor) {
  std::vector<FrozenProcess> processes;
  // A lane without the turn changes nothing that is shared, wherever it is on its way to sleep.
  const ForkOptions options{.advised = supervisor.world().control.fork_advised};
  for (const auto& entry : supervisor.tracees()) {
    Tracee& tracee = *entry.second;
    WhileStopped(tracee, supervisor.Holder(), [&] { processes.emplace_back(tracee, options); });
  }
  return processes;
}

Snapshot::Snapshot(Supervisor& supervisor, SharedFiles files, const Snapshot* similar)
    : files_(files),
      processes_(FreezeReplay(supervisor)),
      regions_(files.regions, kSharedRegionsRange,
               similar != nullptr ? &similar->regions_ : nullptr) {
  for (const FileRange range : WorldRanges()) {
    world_.emplace_back(files.world, range,
                        similar != nullptr ? &similar->world_[world_.size()] : nullptr);
  }
}

void Snapshot::Restore(Supervisor& supervisor) const {
  supervisor.RemoveAll();
  for (const SparseImage& part : world_) part.WriteTo(files_.world);
  regions_.WriteTo(files_.regions);
  Control& control = supervisor.world().control;
  control.journal.limit = control.journal.cursor;
  for (const FrozenProcess& process : processes_) {
    const Tracee& copy =
        supervisor.Adopt(ForkStopped(process.tracee(), {.advised = control.fork_advised}));
    if (copy.slot() != control.holder) copy.Resume();
  }
}

}  // namespace samerun
