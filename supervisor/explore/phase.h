// What a search asks of the workbench, and what it gets back: a phase of many runs, or one take.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/explore/search_session.h"

namespace samerun {

// A RunRecord, with the points that its departures count.
struct Run {
  Ending ending{};
  Strategy strategy{};
  std::uint32_t preemptions = 0;
  std::uint64_t decisions = 0;
  std::uint64_t digest = 0;
  std::vector<Departure> departures{};
  std::shared_ptr<Script> script{};
  std::vector<Site> accesses{};
};

struct Phase {
  Task task{};  // Each job gets a seed of its own.
  Run start{};  // The points; and the run to follow or shrink.
  std::uint32_t jobs = 1;
  std::int64_t run_time = kNever;
  std::int64_t deadline = kNever;
  Frontier::Limits frontier{UINT32_MAX, 0, 1};
  Rewinding rewinding = Rewinding::kLate;
  bool narrates = false;
};

struct PhaseResult {
  std::optional<Run> kept;
  std::vector<Run> leads;  // Where to look for conflicts. Only departures and points are set.
  std::vector<SurveyedStep> survey;
  std::vector<Site> calls;  // Syscalls whose order between threads may matter.
  bool rewound = false;
  bool forks = false;
  bool saw_giving_up = false;
  std::int64_t skipped = 0;  // As in LaunchNotes.
  // Of an exhaustive search, as in Frontier.
  bool exhausted = false;
  std::uint32_t level = 0;
  std::uint64_t states = 0;
};

// One run that is recorded.
struct Take {
  Run run{};  // Its departures are followed, unless there is chaos.
  std::optional<std::uint64_t> chaos_seed{};
  RunLimits limits{};
  bool real_time = false;
  bool needed = false;  // It goes on after one interrupt.
};

struct Taken {
  Ending ending;
  std::string recording;  // It lasts until the next take.
  Take take;
  bool client_started;
  bool by_client;  // The ending is the client's exit.
};

}  // namespace samerun
