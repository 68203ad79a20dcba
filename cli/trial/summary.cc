#include "cli/trial/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "schedstore/support/error.h"

namespace samerun::trial {
namespace {

constexpr double kPower = 0.8;

std::vector<FailureGroup> GroupFailures(std::size_t arm, std::span<const RunResult> runs) {
  std::map<std::pair<Outcome, std::vector<std::string>>, FailureGroup> by_cause;
  for (const RunResult& run : runs) {
    if (run.arm != arm || run.outcome == Outcome::kPassed) continue;
    by_cause[{run.outcome, run.stack.empty() ? std::vector{run.reason} : run.stack}].push_back(run);
  }
  std::vector<FailureGroup> groups;
  groups.reserve(by_cause.size());
  for (auto& [cause, group] : by_cause) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, std::greater(), [](const auto& group) { return group.size(); });
  return groups;
}

ArmSummary SummarizeArm(const Spec& spec, std::size_t index, std::span<const RunResult> runs) {
  ArmSummary arm;
  arm.name = spec.arms[index].name;
  arm.under = spec.arms[index].under;
  std::set<std::string> outputs;
  std::set<std::string> orders;
  double requests = 0;
  double reused = 0;
  for (const RunResult& run : runs) {
    if (run.arm != index) continue;
    ++arm.outcomes.at(static_cast<std::size_t>(run.outcome));
    if (run.outcome == Outcome::kError) continue;
    ++arm.sample.runs;
    outputs.insert(run.output);
    if (!run.order.empty()) orders.insert(run.order);
    requests += static_cast<double>(run.requests);
    reused += static_cast<double>(run.requests_reused);
    if (run.load) arm.load_errors += run.load->errors;
    if (run.failed()) {
      ++arm.sample.failures;
      continue;
    }
    arm.seconds.values.push_back(run.seconds);
    if (run.load) arm.throughput.values.push_back(run.load->throughput);
    if (run.load && run.load->p99_ms) arm.p99_ms.values.push_back(*run.load->p99_ms);
  }
  arm.failure_rate = EstimateRate(arm.sample, spec.alpha);
  arm.distinct_outputs = outputs.size();
  if (!orders.empty()) arm.distinct_schedules = orders.size();
  if (requests > 0) arm.reuse = reused / requests;
  for (Measure* measure : {&arm.seconds, &arm.throughput, &arm.p99_ms}) {
    if (measure->values.empty()) continue;
    measure->mean = EstimateMean(measure->values, spec.alpha);
    measure->mean.low = std::max(measure->mean.low, 0.0);
  }
  arm.groups = GroupFailures(index, runs);
  return arm;
}

void Judge(const Summary& summary, Comparison& pair) {
  const ArmSummary& a = summary.arms[pair.a];
  const ArmSummary& b = summary.arms[pair.b];
  const std::string names = fmt::format("'{}' and '{}'", b.name, a.name);
  const std::string evidence =
      fmt::format("{} of {} runs against {} of {}, p = {:.2g}", b.sample.failures, b.sample.runs,
                  a.sample.failures, a.sample.runs, pair.p_value);
  if (a.sample.runs == 0 || b.sample.runs == 0) {
    pair.finding = Comparison::kNotEnoughRuns;
    pair.verdict = fmt::format("{}: not enough runs, as one of them has none.", names);
  } else if (pair.p_value <= summary.alpha) {
    const bool better = b.sample.rate() < a.sample.rate();
    pair.finding = better ? Comparison::kBetter : Comparison::kWorse;
    pair.verdict = fmt::format("'{}' fails {} often than '{}' ({}).", b.name,
                               better ? "less" : "more", a.name, evidence);
  } else if (a.sample.rate() != b.sample.rate()) {
    const double strictest = summary.alpha / static_cast<double>(summary.comparisons.size());
    pair.finding = Comparison::kNotEnoughRuns;
    pair.runs_needed = RunsNeeded(a.sample.rate(), b.sample.rate(), strictest, kPower);
    pair.verdict = fmt::format(
        "{}: not enough runs to tell them apart ({}). If these rates are real, about {} runs per "
        "arm are needed to show it.",
        names, evidence, *pair.runs_needed);
  } else {
    pair.verdict = fmt::format("{}: no difference seen ({}).", names, evidence);
    if (a.sample.failures == 0) {
      pair.verdict += fmt::format(" There are not enough runs to rule out a failure rate below {}.",
                                  Percent(std::max(a.failure_rate.high, b.failure_rate.high)));
    }
  }
}

void Compare(Summary& summary) {
  std::vector<double> p_values;
  for (std::size_t a = 0; a < summary.arms.size(); ++a) {
    for (std::size_t b = a + 1; b < summary.arms.size(); ++b) {
      Comparison& pair = summary.comparisons.emplace_back();
      pair.a = a;
      pair.b = b;
      pair.uncorrected_p_value = FisherExact(summary.arms[a].sample, summary.arms[b].sample);
      p_values.push_back(pair.uncorrected_p_value);
    }
  }
  p_values = HolmAdjust(p_values);
  for (std::size_t i = 0; i < p_values.size(); ++i) {
    summary.comparisons[i].p_value = p_values[i];
    Judge(summary, summary.comparisons[i]);
    summary.verdict.push_back(summary.comparisons[i].verdict);
  }
}

}  // namespace

Summary Summarize(const Spec& spec, std::span<const RunResult> runs) {
  Summary summary;
  summary.alpha = spec.alpha;
  summary.seed = spec.seed;
  std::set<std::string> hosts;
  for (const RunResult& run : runs) hosts.insert(run.host);
  summary.hosts.assign(hosts.begin(), hosts.end());
  for (std::size_t i = 0; i < spec.arms.size(); ++i) {
    const ArmSummary& arm = summary.arms.emplace_back(SummarizeArm(spec, i, runs));
    if (arm.sample.runs < spec.arms[i].runs) summary.complete = false;
    if (const int errors = arm.count(Outcome::kError); errors > 0) {
      summary.verdict.push_back(fmt::format(
          "'{}': {} of its runs could not be judged and are left out.", arm.name, errors));
    }
  }
  if (!summary.complete) {
    summary.verdict.emplace_back("The trial is not finished: run the same command to resume it.");
  }
  Compare(summary);
  if (const ArmSummary& only = summary.arms[0]; summary.arms.size() == 1) {
    summary.verdict.push_back(fmt::format("'{}' failed in {} of {} runs.", only.name,
                                          only.sample.failures, only.sample.runs));
  }
  return summary;
}

int ExitStatus(const Summary& summary) {
  for (const ArmSummary& arm : summary.arms) {
    if (arm.count(Outcome::kError) > 0) return kOwnFailureStatus;
  }
  for (const Comparison& pair : summary.comparisons) {
    if (pair.a == 0 && pair.finding == Comparison::kWorse) return 1;
  }
  return 0;
}

std::string Percent(double fraction) {
  return fmt::format("{:.3g}%", 100 * (fraction < 1 ? std::min(fraction, 0.999) : fraction));
}

}  // namespace samerun::trial
