// The memory that a search shares between its command, its supervisors and its guests' agents.
// Unlike the world, it outlasts each launch of the guest.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "enforce/search/searcher.h"
#include "enforce/shared/layout.h"

namespace samerun {

inline constexpr std::uint32_t kMaxJobs = 256;
// A guest with more private memory than this is started anew for each run.
inline constexpr std::uint32_t kMaxRestoredPages = 1 << 15;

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
  kListPages,  // Fills `Job::pages` and `Job::writable` -> whether that is all the guest has.
  kNarrate,    // (Moment, ThreadId that leaves, slot of the next one, whether that preempts)
};

struct Job {
  bool rewinds;   // Runs may start from a snapshot.
  bool narrates;  // Each departure is told to the supervisor.
  bool deadlocked;
  bool rewound;            // Some run did start from a snapshot.
  std::int64_t max_delay;  // How far time may jump ahead in a run while threads could go on.
  FixedVector<AddressRange, 1024> writable;
  FixedVector<std::uint64_t, kMaxRestoredPages> pages;  // Those that have been written.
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
