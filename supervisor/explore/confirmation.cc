#include "supervisor/explore/confirmation.h"

#include <algorithm>

namespace samerun {
namespace {

constexpr std::int64_t kShrinkTime = 4 * kSecond;

// Tries every schedule with fewer preemptions, if there are few enough. True if none fails alike.
bool Minimize(Campaign& campaign, Run& run) {
  if (run.preemptions == 0 || !campaign.rewound || run.ending.kind == Ending::kHang) {
    return run.preemptions == 0;
  }
  Phase phase = campaign.SearchPhase({run.ending, true}, Strategy::kExhaustive, 4000);
  phase.start.accesses = run.accesses;
  phase.jobs = 1;
  phase.frontier.bound = run.preemptions - 1;
  phase.deadline = MonotonicNow() + kShrinkTime / 4;
  const PhaseResult result = campaign.Perform(phase);
  if (result.kept) {
    const Strategy finder = run.strategy;
    run = Shrink(campaign, *result.kept);
    run.strategy = finder;
  }
  return result.level >= run.preemptions || result.exhausted;
}

// The recording of a hang is made in real time, to be sure that it is one.
std::optional<Taken> RecordAlike(Campaign& campaign, const Run& run) {
  Take take{.run = run, .limits = {.time = campaign.run_time}, .needed = true};
  if (run.ending.kind == Ending::kHang) {
    take.real_time = true;
    if (!campaign.timed() && campaign.default_run.ending.kind != Ending::kHang) {
      take.limits.time +=
          2 * campaign.skipped_time +
          (campaign.skipped_time > kSecond / 10 ? campaign.options.max_delay.count() : 0);
    }
  }
  const std::optional<Taken> taken = campaign.workbench.Record(take);
  return taken && taken->ending.Matches(run.ending) ? taken : std::nullopt;
}

// Runs it once more, with each departure narrated.
std::vector<std::string> StoryOf(Campaign& campaign, const Run& run) {
  Phase phase = campaign.PhaseOf(Task::kFollow, 1);
  phase.start = run;
  phase.narrates = true;
  phase.deadline = MonotonicNow() + kShrinkTime;
  if (!campaign.workbench.interrupted()) campaign.Perform(phase);
  return Abridge(campaign.workbench.Story());
}

}  // namespace

Run Shrink(Campaign& campaign, const Run& run) {
  if (run.departures.empty()) return run;
  Phase phase = campaign.PhaseOf(
      Task::kShrink, campaign.fast ? 500 + 1000 * std::min(run.preemptions / 4, 8U) : 16);
  if (run.ending.kind == Ending::kHang) phase.task.quota = 16;
  if (run.ending.kind != Ending::kHang) phase.task.step_limit = 2 * run.decisions + 4096;
  phase.start = run;
  phase.deadline = MonotonicNow() + kShrinkTime;
  return campaign.Perform(phase).kept.value_or(run);
}

bool StoreRun(Campaign& campaign, const Run& run, Verdict verdict) {
  const std::optional<Taken> taken = RecordAlike(campaign, run);
  if (taken) StoreSchedule(*taken, verdict, campaign.options);
  return taken.has_value();
}

std::optional<Failure> ConfirmFailure(Campaign& campaign, const Run& found, bool fewest) {
  Run run = Shrink(campaign, found);
  fewest = fewest || Minimize(campaign, run);
  std::optional<Taken> taken = RecordAlike(campaign, run);
  if (!taken && run.departures != found.departures) {
    fewest = false;
    run = found;
    taken = RecordAlike(campaign, run);
  }
  if (!taken) return std::nullopt;
  Failure failure = KeepFailure(*taken, campaign.options);
  StoreSchedule(*taken, Verdict::kBan, campaign.options);
  if (run.departures.empty() && !run.accesses.empty()) {
    failure.story = {
        "a thread is switched out between two racing accesses, at the end of its time slice"};
    return failure;
  }
  failure.preemptions = run.preemptions;
  failure.fewest = fewest;
  if (run.departures.empty()) return failure;
  failure.strategy = kStrategyNames.at(static_cast<std::size_t>(run.strategy));
  failure.story = StoryOf(campaign, run);
  return failure;
}

}  // namespace samerun
