// From runs to figures and a verdict.
#pragma once

#include <span>

#include "cli/trial/run_result.h"
#include "cli/trial/spec.h"
#include "cli/trial/statistics.h"

namespace samerun::trial {

struct Measure {
  std::vector<double> values;
  Estimate mean;  // Meaningless without values.
};

// Runs that failed with one stack or, where there is none, for one reason.
using FailureGroup = std::vector<RunResult>;

struct ArmSummary {
  std::string name;
  Under under = Under::kNative;
  Proportion sample;  // Errors are not among its runs.
  Estimate failure_rate;
  std::array<int, kOutcomeNames.size()> outcomes{};
  std::size_t distinct_outputs = 0;
  std::optional<std::size_t> distinct_schedules;
  std::optional<double> reuse;
  Measure seconds, throughput, p99_ms;  // Of the runs that passed.
  std::uint64_t load_errors = 0;
  std::vector<FailureGroup> groups;  // Largest first.

  int count(Outcome outcome) const { return outcomes.at(static_cast<std::size_t>(outcome)); }
};

// How arm `b` compares with the earlier arm `a`.
struct Comparison {
  enum Finding : std::uint8_t { kBetter, kWorse, kNotEnoughRuns, kNoDifference };
  std::size_t a = 0;
  std::size_t b = 0;
  double uncorrected_p_value = 1;
  double p_value = 1;
  Finding finding = kNoDifference;
  std::optional<std::int64_t> runs_needed;  // Per arm.
  std::string verdict;

  bool significant() const { return finding == kBetter || finding == kWorse; }
};

struct Summary {
  double alpha = 0;
  std::uint64_t seed = 0;
  bool complete = true;
  std::vector<std::string> hosts;
  std::vector<ArmSummary> arms;
  std::vector<Comparison> comparisons;  // Every pair of arms.
  std::vector<std::string> verdict;     // Sentences.
};

Summary Summarize(const Spec& spec, std::span<const RunResult> runs);

// 125 if a run could not be judged, 1 if an arm is significantly worse than the first, else 0.
int ExitStatus(const Summary& summary);

// A fraction as "12.5%". Only all of it is "100%".
std::string Percent(double fraction);

}  // namespace samerun::trial
