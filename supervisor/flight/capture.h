// A snapshot of a live guest, between the moment that it is taken and its being written.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "supervisor/flight/origin.h"
#include "supervisor/snapshot/snapshot.h"
#include "supervisor/trace/supervisor.h"

namespace samerun {

using ModuleFiles = std::map<std::uint32_t, std::shared_ptr<const Module>>;
// By guest process: its forks, which are hidden from it, and which it has yet to collect.
using Forks = std::multimap<pid_t, pid_t>;

class Capture {
 public:
  // For the moment of Request::kSnapshot. Forks each process, and copies the memory that they
  // share. Null if now is a bad time. Throws UserError if the kernel refuses.
  static std::unique_ptr<Capture> Take(Supervisor& supervisor, TraceePtr<SharedMappings> shared,
                                       Forks& forks);
  // Of a replay that could have a Snapshot taken, and so with all of its world.
  static std::unique_ptr<Capture> OfReplay(Supervisor& supervisor, SharedFiles files);

  // This reads all memory, so call it on another thread. `store` gives a block's key.
  using StoreBlock = std::function<std::string(std::string_view block)>;
  FlightOrigin Write(const ModuleFiles& files, const StoreBlock& store) const;

  // Frees the forks' memory without waiting.
  void Discard() const;

 private:
  using Pages = std::map<std::uint64_t, std::array<std::byte, kPageSize>>;
  struct Process {
    FrozenProcess frozen;
    std::string registers;
    std::uint64_t stack_size;
    std::map<std::uint64_t, std::uint64_t> shared_at;  // From the start of each shared mapping on.
  };

  static void CopyPages(int fd, FileRange range, Pages& pages);
  void NotePosition(const Control& control);
  void Add(Supervisor& supervisor, Tracee& tracee, TraceePtr<SharedMappings> shared, Forks& forks);
  void CopyShared(const Tracee& tracee, const SharedMapping& mapping, std::uint64_t offset);
  std::uint64_t RegionOf(const State& state, std::uint64_t object);
  static SavedProcess WriteProcess(const Process& process, const ModuleFiles& files,
                                   const StoreBlock& store);

  FlightOrigin origin_;
  std::list<Process> processes_;
  std::map<std::uint64_t, std::uint64_t> regions_;  // Of objects that the agent gave none.
  std::set<std::pair<std::uint64_t, std::uint64_t>> copied_;  // Offsets and sizes.
  Pages state_;
  Pages shared_;
};

}  // namespace samerun
