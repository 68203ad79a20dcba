// What the parts of one search share: its workbench, its points, and what it has learned so far
// about how to run the program.
#pragma once

#include <cstdint>

#include "supervisor/explore/points.h"
#include "supervisor/explore/workbench.h"

namespace samerun {

// Which runs end a phase: those with this ending, or else all others.
struct Sought {
  Ending ending;
  bool match;
};

struct Campaign {
  static constexpr std::int64_t kFirstTimeout = 10 * kSecond;
  static constexpr std::uint64_t kLongRun = 2'000'000;  // Decisions. A longer run may be endless.

  explicit Campaign(const ExploreOptions& given) : options(given) {}

  // Whether the user has fixed `run_time`.
  bool timed() const { return options.timeout.count() != 0; }
  bool Over() const { return workbench.interrupted() || MonotonicNow() >= deadline; }

  Phase PhaseOf(Task::Kind kind, std::uint64_t quota) const {
    Phase phase;
    phase.task.kind = kind;
    phase.task.quota = quota;
    phase.task.step_limit = step_limit;
    phase.task.seed = Mix(options.seed, round);
    phase.task.unreduced = saw_giving_up;
    for (const Site& site : options.targets) {
      phase.task.targets.PushBack(KeyOf({site, Operation::kAccess}));
    }
    phase.run_time = run_time;
    phase.rewinding = rewinding;
    return phase;
  }

  Phase SearchPhase(const Sought& sought, Strategy strategy, std::uint64_t quota) const {
    Phase phase = PhaseOf(Task::kSearch, quota);
    phase.task.strategy = strategy;
    phase.task.ending = sought.ending;
    phase.task.wants_match = sought.match;
    phase.task.seed = Mix(phase.task.seed, options.shard);
    phase.start.accesses = points.chosen();
    phase.jobs = options.jobs;
    phase.deadline = deadline;
    return phase;
  }

  PhaseResult Perform(const Phase& phase) {
    PhaseResult result = workbench.Perform(phase);
    saw_giving_up = saw_giving_up || result.saw_giving_up;
    points.AddCalls(result.calls);
    // Timers of the kernel's go by the real clock, so the search must too.
    if (result.kept && result.kept->ending.kind == Ending::kKernelTimer) {
      workbench.UseRealTime();
      return Perform(phase);
    }
    return result;
  }

  const ExploreOptions& options;
  Workbench workbench{options};
  Points points{options.targets};
  const Ending passing{Ending::kExit, static_cast<int>(options.passing_status)};
  std::int64_t deadline = MonotonicNow() + options.budget.count();
  std::uint64_t round = 0;  // Each has seeds of its own.

  // A run that takes more nanoseconds or more decisions has hung.
  std::int64_t run_time = timed() ? options.timeout.count() : kFirstTimeout;
  std::uint64_t step_limit = kLongRun;

  Run default_run;
  std::int64_t skipped_time = 0;  // What the virtual clock jumped over in it.
  Rewinding rewinding = Rewinding::kLate;
  bool rewound = false;        // Runs start from a snapshot,
  bool fast = false;           // and take microseconds, not milliseconds, to set up.
  bool saw_giving_up = false;  // As in Searcher.
};

}  // namespace samerun
