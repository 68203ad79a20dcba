// Searches a program's schedules for one that fails.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/explore/options.h"
#include "supervisor/report/report.h"

namespace samerun {

struct Failure {
  std::string kind;  // "signal", "deadlock", "exit" or "hang".
  std::string summary;
  std::string recording;                     // Where it was written, if anywhere.
  Report report;                             // Its kind is empty after an exit.
  bool by_default = false;                   // The default schedule fails,
  bool always = false;                       // and no schedule that was tried passed.
  std::optional<std::uint32_t> preemptions;  // Not known under chaos, or if time slices suffice.
  bool fewest = false;                       // No schedule with fewer fails in this way.
  std::string strategy;                      // The one that found it.
  std::vector<std::string> story;
};

struct ExploreResult {
  std::optional<Failure> failure;
  ExploreProgress progress;  // When the search ended, before shrinking.
  bool interrupted = false;
  bool repeatable = true;
  bool threaded = true;  // There was ever a choice to make.
  bool rewound = false;  // Runs started from a snapshot.
  std::size_t access_points = 0;
  // Of an exhaustive search.
  bool exhausted = false;
  std::uint32_t covered = 0;  // Every schedule with fewer preemptions than this was run.
  std::uint64_t states = 0;
  std::vector<std::string> notes;  // What was left out or changed, a sentence each.
};

// The process must have no other thread. Throws UserError.
ExploreResult Explore(const ExploreOptions& options);

}  // namespace samerun
