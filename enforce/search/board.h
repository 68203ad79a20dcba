// The memory that a search shares between its command, its supervisors and its guests' agents.
// Unlike the world, it outlasts each launch of the guest.
#pragma once

#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "enforce/search/searcher.h"
#include "enforce/shared/layout.h"

namespace samerun {

inline constexpr std::uint32_t kMaxJobs = 256;
// A guest with more private memory than this is started anew for each run.
inline constexpr std::uint32_t kMaxRestoredPages = 1 << 15;
// The same goes for a run that changes files which held more than this.
inline constexpr std::uint32_t kMaxSavedBytes = 16 * kMiB;

struct AddressRange {
  std::uint64_t start;
  std::uint64_t end;
  constexpr bool Holds(const AddressRange& other) const {
    return start <= other.start && other.end <= end;
  }
  constexpr bool Meets(const AddressRange& other) const {
    return start < other.end && other.start < end;
  }
};

// The first argument of Request::kSearch.
enum class SearchRequest : std::uint8_t {
  kEndLaunch,  // Does not return.
  kEndOthers,  // Kills every process but the caller.
  kListPages,  // Fills `Job::pages` and `Job::writable` -> whether that is all the guest has.
  kNarrate,    // (Moment, ThreadId that leaves, slot of the next one, whether that preempts)
};

// Where the snapshot is taken from which runs start.
enum class Rewinding : std::uint8_t {
  kNever,
  kLate,   // When the second thread or process is made.
  kEarly,  // Or before that, when the guest first makes a pipe, say, that each run needs anew.
};

// What was at a path before a run changed it.
struct SavedPath {
  using Name = std::array<char, 512>;
  Name name;
  struct stat status;   // Zeros if there was nothing.
  std::uint32_t start;  // In `Job::contents`.
};

struct Job {
  Rewinding rewinding;
  bool narrates;  // Each departure is told to the supervisor.
  bool deadlocked;
  bool rewound;            // Some run did start from a snapshot.
  bool forks;              // And some run of those made a process.
  std::int64_t max_delay;  // How far time may jump ahead in a run while threads could go on.
  FixedVector<AddressRange, 1024> writable;
  FixedVector<std::uint64_t, kMaxRestoredPages> pages;  // Those that have been written.
  bool shares_memory;  // The guest also has writable mappings that are not private.
  // The syscalls through which threads may meet. They matter once one of them changes something.
  FixedVector<Site, 256> calls;
  bool changes_kernel;
  // What all the processes of a run must agree on.
  bool has_snapshot;
  bool forked;
  std::uint32_t last_old_file;  // The serial of the last File made before the snapshot.
  FixedVector<SavedPath, 256> saved_paths;
  FixedVector<char, kMaxSavedBytes> contents;
  Searcher searcher;
};

struct Board {
  Frontier frontier;
  std::array<Job, kMaxJobs> jobs;
};

// In a guest that is being searched, past the rest of the agent.
inline constexpr std::uint64_t kBoardAddress = kAgentBase + (std::uint64_t{1} << 36);
inline constexpr std::uint64_t kSnapshotAddress = kBoardAddress + PageCeiling(sizeof(Board));
inline constexpr AddressRange kSearchRange{kBoardAddress, kSnapshotAddress + 1024 * kMiB};

}  // namespace samerun
