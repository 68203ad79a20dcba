#include "supervisor/explore/explore.h"

#include <fmt/core.h>

#include <algorithm>

#include "schedstore/store.h"
#include "supervisor/explore/chaos_search.h"
#include "supervisor/explore/confirmation.h"
#include "supervisor/live/find_program.h"
#include "supervisor/trace/x86_64/this_cpu.h"

namespace samerun {
namespace {

constexpr std::uint64_t kEndlessRun = 5000;  // How far an endless program is followed.
constexpr int kMostFalseAlarms = 4;
constexpr int kUntilOver = INT32_MAX;  // Rounds.

// Decides what to try next, from how the default schedule ends and from what each round shows.
class Explorer {
 public:
  explicit Explorer(const ExploreOptions& options) : options_(options), campaign_(options) {}

  ExploreResult Search() {
    if (options_.client.empty()) {
      SearchProgram();
    } else {
      result_.failure = SearchServer(campaign_);
    }
    if (result_.progress.schedules == 0) result_.progress = campaign_.workbench.progress();
    result_.interrupted = campaign_.workbench.interrupted();
    result_.rewound = campaign_.rewound;
    result_.access_points = campaign_.points.chosen().size();
    if (!campaign_.points.frequent().empty() && !result_.failure) {
      result_.notes.push_back(fmt::format("{} conflicting accesses run too often to be points{}",
                                          campaign_.points.frequent().size(),
                                          tried_frequent_ ? " in more than a few runs" : ""));
    }
    return result_;
  }

 private:
  // Runs the default schedule, and sets the limits on later runs by it. False if interrupted.
  bool RunDefault() {
    const std::int64_t start = MonotonicNow();
    const PhaseResult result = campaign_.Perform(campaign_.PhaseOf(Task::kFollow, 1));
    if (!result.kept) return false;
    campaign_.default_run = *result.kept;
    default_time_ = MonotonicNow() - start;
    campaign_.skipped_time = result.skipped;
    return true;
  }

  void CheckRepeats() {
    const PhaseResult again = campaign_.Perform(campaign_.PhaseOf(Task::kFollow, 2));
    campaign_.rewound = again.rewound;
    campaign_.fast = again.rewound && !again.forks;
    result_.repeatable = !again.kept || (again.kept->ending.Matches(campaign_.default_run.ending) &&
                                         again.kept->digest == campaign_.default_run.digest);
  }

  // An early snapshot leaves more for each run to do again, so it is the second choice.
  void ChooseSnapshot() {
    for (const Rewinding rewinding : {Rewinding::kLate, Rewinding::kEarly, Rewinding::kNever}) {
      campaign_.rewinding = rewinding;
      CheckRepeats();
      if (campaign_.rewound ? result_.repeatable
                            : !result_.repeatable || campaign_.default_run.decisions == 0)
        return;
    }
  }

  void SearchProgram() {
    const bool exhaustive = options_.strategy == Strategy::kExhaustive;
    if (!RunDefault()) return;
    if (campaign_.default_run.ending.kind == Ending::kHang &&
        campaign_.default_run.ending.code == Ending::kSteps) {
      // Before waiting to see whether it ever ends, look for a failure in its first steps.
      endless_ = true;
      campaign_.step_limit = kEndlessRun;
      if (!RunDefault()) return;
      ChooseSnapshot();
      if (exhaustive) return Exhaust({campaign_.default_run.ending, false});
      if (Pursue({campaign_.default_run.ending, false}, 2)) return;
      endless_ = false;
      campaign_.step_limit = UINT64_MAX;
      if (!RunDefault()) return;
    }
    // A run that passed a limit of time or memory would not stop at the same place again.
    const bool hangs = campaign_.default_run.ending.kind == Ending::kHang;
    if (!hangs) {
      campaign_.step_limit = 100'000 + 64 * campaign_.default_run.decisions;
      if (!campaign_.timed()) campaign_.run_time = 2 * kSecond + 20 * default_time_;
      ChooseSnapshot();
    }
    result_.threaded = campaign_.default_run.decisions != 0;
    if (!result_.repeatable) return SearchByRecording();
    if (!campaign_.default_run.ending.Matches(campaign_.passing)) return ExamineFailingDefault();
    if (!options_.store.empty()) StoreRun(campaign_, campaign_.default_run, Verdict::kKeep);
    result_.exhausted = !result_.threaded;
    if (!result_.threaded) return;
    if (exhaustive) return Exhaust({campaign_.passing, false});
    Pursue({campaign_.passing, false}, kUntilOver);
  }

  void ExamineFailingDefault() {
    const Ending ending = campaign_.default_run.ending;
    std::optional<Run> other;
    if (result_.threaded) {
      // Some programs exit with a status of their own when all is well, and still have a bug.
      const bool exits = ending.kind == Ending::kExit;
      const Sought sought = exits ? Sought{ending, false} : Sought{campaign_.passing, true};
      if (ending.kind == Ending::kHang) campaign_.step_limit = Campaign::kLongRun / 10;
      if (options_.store.empty())
        campaign_.deadline = std::min(campaign_.deadline, MonotonicNow() + 5 * kSecond);
      other = Sample(sought, !options_.store.empty() ? kUntilOver : exits ? 3 : 2);
      if (other && !other->ending.Matches(campaign_.passing) && Confirm(*other)) {
        result_.notes.push_back(
            fmt::format("the default schedule exits with status {0}; if that is a pass, say "
                        "--passing-status {0}",
                        ending.code));
        return;
      }
    }
    if (!Confirm(campaign_.default_run)) {
      if (campaign_.workbench.interrupted()) return;
      if (!campaign_.workbench.virtual_time()) return SearchByRecording();
      // It may have been waiting for something that only real time brings.
      campaign_.workbench.UseRealTime();
      campaign_.step_limit = UINT64_MAX;
      campaign_.deadline = MonotonicNow() + options_.budget.count();
      return SearchProgram();
    }
    const bool passes = other && other->ending.Matches(campaign_.passing);
    result_.failure->by_default = true;
    result_.failure->always = !passes;
    if (passes && !options_.store.empty() &&
        StoreRun(campaign_, Shrink(campaign_, *other), Verdict::kPrefer)) {
      result_.notes.emplace_back("a schedule that passes is now stored, and `run` will follow it");
    }
  }

  // Finds the conflicts of one run. Once that has failed, it is not tried again.
  void Discover(const Run& run) {
    if (!discovers_ || campaign_.Over()) return;
    const std::int64_t allowance = std::max(options_.budget.count() / 4, 5 * kSecond);
    const RunLimits limits{.time = campaign_.run_time,
                           .points = endless_ ? kEndlessRun : UINT64_MAX};
    discovers_ =
        campaign_.points.Discover(campaign_.workbench, {.run = run, .limits = limits},
                                  std::min(campaign_.deadline, MonotonicNow() + allowance));
    if (!discovers_ && !campaign_.Over()) {
      result_.notes.emplace_back(
          "finding the conflicts of a run failed or took over a quarter of the budget, so some "
          "accesses may not be points");
    }
  }

  // Brings the points up to date with the latest leads. True if those had more conflicts.
  bool Refine() {
    if (!std::exchange(refined_, true) && leads_.size() < 2) Discover(campaign_.default_run);
    for (const Run& lead : leads_) Discover(lead);
    Phase survey = campaign_.PhaseOf(Task::kSurvey, campaign_.fast      ? 64
                                                    : campaign_.rewound ? 8
                                                                        : 2);
    survey.deadline = campaign_.deadline;
    if (campaign_.points.candidates() == 0 && options_.strategy != Strategy::kExhaustive)
      return false;
    const PhaseResult result = campaign_.points.Choose(campaign_.workbench, survey);
    leads_ = result.leads;
    campaign_.saw_giving_up = campaign_.saw_giving_up || result.saw_giving_up;
    std::uint64_t steps = 0;
    for (const SurveyedStep& step : result.survey) {
      steps = step.thread == ThreadId::kNone ? 0 : steps + 1;
      // Accesses add to a run's length. A run that was cut short says nothing about that.
      if (!endless_ && step.operation == Operation::kExit) {
        campaign_.step_limit = std::max(campaign_.step_limit, 8 * steps);
      }
    }
    return std::exchange(candidates_, campaign_.points.candidates()) !=
           campaign_.points.candidates();
  }

  // A few long runs, in which even the accesses that run too often are points.
  std::optional<Run> SampleFrequent(Phase phase, std::int64_t allowance) {
    if (campaign_.points.frequent().empty() || endless_) return std::nullopt;
    phase.start.accesses = campaign_.points.racing();
    std::ranges::copy(campaign_.points.frequent(), std::back_inserter(phase.start.accesses));
    phase.task.quota = std::max(phase.task.quota / 256, 4UL);
    phase.task.step_limit = UINT64_MAX;
    // How long such a run should take is not known, so none is taken for a hang.
    phase.run_time = kNever;
    phase.deadline = std::min(campaign_.deadline, MonotonicNow() + allowance);
    const std::uint64_t before = campaign_.workbench.progress().schedules;
    const std::optional<Run> found = campaign_.Perform(phase).kept;
    tried_frequent_ = tried_frequent_ || campaign_.workbench.progress().schedules > before;
    if (found) campaign_.run_time += allowance;
    return found;
  }

  // Rounds grow, and the first has only synchronization for points.
  std::optional<Run> Sample(const Sought& sought, int rounds) {
    const bool exhaustive = options_.strategy == Strategy::kExhaustive;
    std::uint64_t quota =
        campaign_.fast ? std::clamp(200'000 / (campaign_.default_run.decisions + 1), 8UL, 1000UL)
                       : 24;
    std::int64_t allowance = std::max(2 * kSecond, 4 * default_time_);
    for (int i = 0; i < rounds && !campaign_.Over(); ++i) {
      // While points are still being found, it is too early to spend long on them.
      if (campaign_.round++ != 0 && !Refine()) {
        quota *= 4;
        allowance *= 4;
      }
      Phase phase = campaign_.SearchPhase(
          sought, exhaustive ? Strategy::kPortfolio : options_.strategy, quota);
      if (std::optional<Run> found = SampleFrequent(phase, allowance)) return found;
      const bool narrows = campaign_.points.racing() != campaign_.points.chosen();
      for (const bool narrow : {true, false}) {
        if (narrow && !narrows) continue;
        phase.start.accesses = narrow ? campaign_.points.racing() : campaign_.points.chosen();
        phase.task.quota = narrows && !narrow ? quota / 4 : quota;
        // Few steps need not mean little work.
        phase.deadline = std::min(campaign_.deadline, MonotonicNow() + allowance);
        PhaseResult result = campaign_.Perform(phase);
        if (result.kept) return result.kept;
        if (narrow || !narrows) leads_ = std::move(result.leads);
      }
    }
    return std::nullopt;
  }

  // Samples until a failure is confirmed.
  bool Pursue(const Sought& sought, int rounds) {
    while (const std::optional<Run> run = Sample(sought, rounds)) {
      if (endless_ && run->ending.Matches(campaign_.passing)) return false;
      if (Confirm(*run)) return true;
      if (NoteFalseAlarm(*run)) {
        SearchByRecording();
        return true;
      }
    }
    return false;
  }

  void Exhaust(const Sought& sought) {
    constexpr std::uint64_t kMostSurveys = 6;
    while (++campaign_.round <= kMostSurveys && (Refine() || campaign_.round < 3) &&
           !campaign_.Over()) {
    }
    while (!campaign_.Over()) {
      Phase phase = campaign_.SearchPhase(sought, Strategy::kExhaustive, UINT64_MAX);
      phase.frontier = {static_cast<std::uint32_t>(options_.bound),
                        static_cast<std::uint32_t>(options_.shard),
                        static_cast<std::uint32_t>(options_.shards)};
      const PhaseResult result = campaign_.Perform(phase);
      if (campaign_.saw_giving_up != phase.task.unreduced) continue;
      result_.states = result.states;
      if (!result.kept) {
        result_.exhausted = result.exhausted;
        result_.covered = result.level;
        return;
      }
      if (result.kept->ending.Matches(campaign_.passing)) {
        // It ends after all, on some schedules.
        endless_ = false;
        campaign_.step_limit = Campaign::kLongRun;
        return Exhaust({campaign_.passing, false});
      }
      const bool fewest = result.level == result.kept->preemptions && options_.shards == 1;
      if (Confirm(*result.kept, fewest)) return;
      if (NoteFalseAlarm(*result.kept)) return SearchByRecording();
    }
  }

  // A run has failed in the search, but not when recorded. True if that keeps happening.
  bool NoteFalseAlarm(const Run& run) {
    result_.progress = {};
    if (run.ending.kind == Ending::kHang) {
      campaign_.step_limit = std::min(campaign_.step_limit, UINT64_MAX / 8) * 8;
      campaign_.run_time *= !campaign_.timed() ? 2 : 1;
      return false;
    }
    if (++false_alarms_ == kMostFalseAlarms / 2) {
      campaign_.rewinding = Rewinding::kNever;
      campaign_.rewound = campaign_.fast = false;
    }
    return false_alarms_ >= kMostFalseAlarms;
  }

  bool Confirm(const Run& found, bool fewest = false) {
    result_.progress = campaign_.workbench.progress();
    result_.failure = ConfirmFailure(campaign_, found, fewest);
    return result_.failure.has_value();
  }

  void SearchByRecording() {
    result_.repeatable = campaign_.rewound = campaign_.fast = false;
    result_.progress = {};
    if (result_.threaded) Refine();
    result_.failure = SearchUnderChaos(campaign_);
  }

  const ExploreOptions& options_;
  Campaign campaign_;
  ExploreResult result_;
  std::int64_t default_time_ = 0;  // How long the default schedule took.
  bool endless_ = false;           // Runs are cut off at kEndlessRun.
  int false_alarms_ = 0;

  // Of the search for points.
  std::vector<Run> leads_;
  std::size_t candidates_ = options_.targets.size();  // After the last survey.
  bool discovers_ = true;
  bool refined_ = false;
  bool tried_frequent_ = false;
};

}  // namespace

ExploreResult Explore(const ExploreOptions& options) {
  CheckMachine();
  std::string program;
  try {
    program = FindProgram(options.command.at(0));
  } catch (const UserError& error) {
    throw std::runtime_error(error.what());  // A search has no statuses 126 and 127.
  }
  // A store that cannot be used is refused now, not after the search.
  ExploreOptions guarded = options;
  if (!options.store.empty()) {
    const Book book =
        Store(options.store, Store::Access::kReadWrite).Load(RecordOf(program), ReadBuildId).book;
    guarded.guards.insert(guarded.guards.end(), book.guards.begin(), book.guards.end());
  }
  return Explorer(guarded).Search();
}

}  // namespace samerun
