#include "supervisor/explore/explore.h"

#include <fmt/core.h>

#include <algorithm>

#include "schedstore/store.h"
#include "supervisor/explore/client.h"
#include "supervisor/explore/findings.h"
#include "supervisor/explore/points.h"
#include "supervisor/live/launch.h"
#include "supervisor/trace/filter.h"

namespace samerun {
namespace {

constexpr std::int64_t kFirstTimeout = 10 * kSecond;
constexpr std::int64_t kServerTimeout = 600 * kSecond;
constexpr std::uint64_t kLongRun = 2'000'000;  // Decisions, after which a run may be endless.
constexpr std::uint64_t kEndlessRun = 5000;    // How far an endless program is followed.
constexpr std::int64_t kShrinkTime = 4 * kSecond;
constexpr int kMostFalseAlarms = 4;

class Explorer {
 public:
  explicit Explorer(const ExploreOptions& options)
      : options_(options),
        workbench_(options),
        points_(options.targets),
        passing_{Ending::kExit, static_cast<int>(options.passing_status)},
        deadline_(MonotonicNow() + options.budget.count()),
        run_time_(options.timeout.count() != 0 ? options.timeout.count() : kFirstTimeout) {}

  ExploreResult Search() {
    if (options_.client.empty()) {
      SearchProgram();
    } else {
      SearchServer();
    }
    if (result_.progress.schedules == 0) result_.progress = workbench_.progress();
    result_.interrupted = workbench_.interrupted();
    result_.access_points = points_.chosen().size();
    if (!points_.frequent().empty() && !result_.failure) {
      result_.notes.push_back(fmt::format("{} conflicting accesses run too often to be points{}",
                                          points_.frequent().size(),
                                          tried_frequent_ ? " in more than a few runs" : ""));
    }
    return result_;
  }

 private:
  // Which runs end a search.
  struct Goal {
    Ending ending;
    bool match;
  };

  bool Over() const { return workbench_.interrupted() || MonotonicNow() >= deadline_; }

  Phase PhaseOf(Task::Kind kind, std::uint64_t quota) const {
    Phase phase;
    phase.task.kind = kind;
    phase.task.quota = quota;
    phase.task.step_limit = step_limit_;
    phase.task.seed = Mix(options_.seed, round_);
    phase.task.unreduced = saw_giving_up_;
    for (const Site& site : options_.targets) {
      phase.task.targets.PushBack(KeyOf({site, Operation::kAccess}));
    }
    phase.run_time = run_time_;
    phase.rewinding = rewinding_;
    return phase;
  }

  Phase SearchPhase(const Goal& goal, Strategy strategy, std::uint64_t quota) const {
    Phase phase = PhaseOf(Task::kSearch, quota);
    phase.task.strategy = strategy;
    phase.task.ending = goal.ending;
    phase.task.wants_match = goal.match;
    phase.task.seed = Mix(phase.task.seed, options_.shard);
    phase.start.accesses = points_.chosen();
    phase.jobs = options_.jobs;
    phase.deadline = deadline_;
    return phase;
  }

  PhaseResult Perform(const Phase& phase) {
    PhaseResult result = workbench_.Perform(phase);
    saw_giving_up_ = saw_giving_up_ || result.saw_giving_up;
    points_.AddCalls(result.calls);
    // Timers of the kernel's go by the real clock, so the search must too.
    if (result.kept && result.kept->ending.kind == Ending::kKernelTimer) {
      workbench_.UseRealTime();
      return Perform(phase);
    }
    return result;
  }

  // Runs the default schedule, and sets the limits on later runs by it. False if interrupted.
  bool RunDefault() {
    const std::int64_t start = MonotonicNow();
    const PhaseResult result = Perform(PhaseOf(Task::kFollow, 1));
    if (!result.kept) return false;
    default_ = *result.kept;
    default_time_ = MonotonicNow() - start;
    skipped_time_ = result.skipped;
    return true;
  }

  void CheckRepeats() {
    const PhaseResult again = Perform(PhaseOf(Task::kFollow, 2));
    result_.rewound = again.rewound;
    fast_ = again.rewound && !again.forks;
    result_.repeatable = !again.kept || (again.kept->ending.Matches(default_.ending) &&
                                         again.kept->digest == default_.digest);
  }

  // An early snapshot leaves more for each run to do again, so it is the second choice.
  void ChooseSnapshot() {
    for (const Rewinding rewinding : {Rewinding::kLate, Rewinding::kEarly, Rewinding::kNever}) {
      rewinding_ = rewinding;
      CheckRepeats();
      if (result_.rewound ? result_.repeatable : !result_.repeatable || default_.decisions == 0)
        return;
    }
  }

  void SearchProgram() {
    const bool exhaustive = options_.strategy == Strategy::kExhaustive;
    if (!RunDefault()) return;
    if (default_.ending.kind == Ending::kHang && default_.ending.code == Ending::kSteps) {
      // Before waiting to see whether it ever ends, look for a failure in its first steps.
      endless_ = true;
      step_limit_ = kEndlessRun;
      if (!RunDefault()) return;
      ChooseSnapshot();
      if (exhaustive) return Exhaust({default_.ending, false});
      if (Pursue({default_.ending, false}, 2)) return;
      endless_ = false;
      step_limit_ = UINT64_MAX;
      if (!RunDefault()) return;
    }
    // A run that passed a limit of time or memory would not stop at the same place again.
    const bool hangs = default_.ending.kind == Ending::kHang;
    if (!hangs) {
      step_limit_ = 100'000 + 64 * default_.decisions;
      if (options_.timeout.count() == 0) run_time_ = 2 * kSecond + 20 * default_time_;
      ChooseSnapshot();
    }
    result_.threaded = default_.decisions != 0;
    if (!result_.repeatable) return SearchByRecording();
    if (!default_.ending.Matches(passing_)) return ExamineFailingDefault();
    if (!options_.store.empty()) Keep(default_, Verdict::kKeep);
    result_.exhausted = !result_.threaded;
    if (!result_.threaded) return;
    if (exhaustive) return Exhaust({passing_, false});
    Pursue({passing_, false}, INT32_MAX);
  }

  void ExamineFailingDefault() {
    const Ending ending = default_.ending;
    std::optional<Run> other;
    if (result_.threaded) {
      // Some programs exit with a status of their own when all is well, and still have a bug.
      const bool exits = ending.kind == Ending::kExit;
      const Goal goal = exits ? Goal{ending, false} : Goal{passing_, true};
      if (ending.kind == Ending::kHang) step_limit_ = kLongRun / 10;
      if (options_.store.empty()) deadline_ = std::min(deadline_, MonotonicNow() + 5 * kSecond);
      other = Sample(goal, !options_.store.empty() ? INT32_MAX : exits ? 3 : 2);
      if (other && !other->ending.Matches(passing_) && Confirm(*other)) {
        result_.notes.push_back(
            fmt::format("the default schedule exits with status {0}; if that is a pass, say "
                        "--passing-status {0}",
                        ending.code));
        return;
      }
    }
    if (!Confirm(default_)) {
      if (workbench_.interrupted()) return;
      if (!workbench_.virtual_time()) return SearchByRecording();
      // It may have been waiting for something that only real time brings.
      workbench_.UseRealTime();
      step_limit_ = UINT64_MAX;
      deadline_ = MonotonicNow() + options_.budget.count();
      return SearchProgram();
    }
    const bool passes = other && other->ending.Matches(passing_);
    result_.failure->by_default = true;
    result_.failure->always = !passes;
    if (passes && !options_.store.empty() && Keep(Shrink(*other), Verdict::kPrefer)) {
      result_.notes.emplace_back("a schedule that passes is now stored, and `run` will follow it");
    }
  }

  // Finds the conflicts of one run. Once that has failed, it is not tried again.
  void Discover(const Run& run) {
    if (!discovers_ || Over()) return;
    const std::int64_t allowance = std::max(options_.budget.count() / 4, 5 * kSecond);
    const RunLimits limits{.time = run_time_, .points = endless_ ? kEndlessRun : UINT64_MAX};
    discovers_ = points_.Discover(workbench_, {.run = run, .limits = limits},
                                  std::min(deadline_, MonotonicNow() + allowance));
    if (!discovers_ && !Over()) {
      result_.notes.emplace_back(
          "finding the conflicts of a run failed or took over a quarter of the budget, so some "
          "accesses may not be points");
    }
  }

  // Brings the points up to date with the latest leads. True if those had more conflicts.
  bool Refine() {
    if (!std::exchange(refined_, true) && leads_.size() < 2) Discover(default_);
    for (const Run& lead : leads_) Discover(lead);
    Phase survey = PhaseOf(Task::kSurvey, fast_ ? 64 : result_.rewound ? 8 : 2);
    survey.deadline = deadline_;
    if (points_.candidates() == 0 && options_.strategy != Strategy::kExhaustive) return false;
    const PhaseResult result = points_.Choose(workbench_, survey);
    leads_ = result.leads;
    saw_giving_up_ = saw_giving_up_ || result.saw_giving_up;
    std::uint64_t steps = 0;
    for (const SurveyedStep& step : result.survey) {
      steps = step.thread == ThreadId::kNone ? 0 : steps + 1;
      // Accesses add to a run's length. A run that was cut short says nothing about that.
      if (!endless_ && step.operation == Operation::kExit) {
        step_limit_ = std::max(step_limit_, 8 * steps);
      }
    }
    return std::exchange(candidates_, points_.candidates()) != points_.candidates();
  }

  // A few long runs, in which even the accesses that run too often are points.
  std::optional<Run> SampleFrequent(Phase phase, std::int64_t allowance) {
    if (points_.frequent().empty() || endless_) return std::nullopt;
    phase.start.accesses = points_.racing();
    std::ranges::copy(points_.frequent(), std::back_inserter(phase.start.accesses));
    phase.task.quota = std::max(phase.task.quota / 256, 4UL);
    phase.task.step_limit = UINT64_MAX;
    // How long such a run should take is not known, so none is taken for a hang.
    phase.run_time = kNever;
    phase.deadline = std::min(deadline_, MonotonicNow() + allowance);
    const std::uint64_t before = workbench_.progress().schedules;
    const std::optional<Run> found = Perform(phase).kept;
    tried_frequent_ = tried_frequent_ || workbench_.progress().schedules > before;
    if (found) run_time_ += allowance;
    return found;
  }

  // Rounds grow, and the first has only synchronization for points.
  std::optional<Run> Sample(const Goal& goal, int rounds) {
    const bool exhaustive = options_.strategy == Strategy::kExhaustive;
    std::uint64_t quota = fast_ ? std::clamp(200'000 / (default_.decisions + 1), 8UL, 1000UL) : 24;
    std::int64_t allowance = std::max(2 * kSecond, 4 * default_time_);
    for (int i = 0; i < rounds && !Over(); ++i) {
      // While points are still being found, it is too early to spend long on them.
      if (round_++ != 0 && !Refine()) {
        quota *= 4;
        allowance *= 4;
      }
      Phase phase = SearchPhase(goal, exhaustive ? Strategy::kPortfolio : options_.strategy, quota);
      if (std::optional<Run> found = SampleFrequent(phase, allowance)) return found;
      const bool narrows = points_.racing() != points_.chosen();
      for (const bool narrow : {true, false}) {
        if (narrow && !narrows) continue;
        phase.start.accesses = narrow ? points_.racing() : points_.chosen();
        phase.task.quota = narrows && !narrow ? quota / 4 : quota;
        // Few steps need not mean little work.
        phase.deadline = std::min(deadline_, MonotonicNow() + allowance);
        PhaseResult result = Perform(phase);
        if (result.kept) return result.kept;
        if (narrow || !narrows) leads_ = std::move(result.leads);
      }
    }
    return std::nullopt;
  }

  // Samples until a failure is confirmed.
  bool Pursue(const Goal& goal, int rounds) {
    while (const std::optional<Run> run = Sample(goal, rounds)) {
      if (endless_ && run->ending.Matches(passing_)) return false;
      if (Confirm(*run)) return true;
      if (NoteFalseAlarm(*run)) {
        SearchByRecording();
        return true;
      }
    }
    return false;
  }

  void Exhaust(const Goal& goal) {
    constexpr std::uint64_t kMostSurveys = 6;
    while (++round_ <= kMostSurveys && (Refine() || round_ < 3) && !Over()) {
    }
    while (!Over()) {
      Phase phase = SearchPhase(goal, Strategy::kExhaustive, UINT64_MAX);
      phase.frontier = {static_cast<std::uint32_t>(options_.bound),
                        static_cast<std::uint32_t>(options_.shard),
                        static_cast<std::uint32_t>(options_.shards)};
      const PhaseResult result = Perform(phase);
      if (saw_giving_up_ != phase.task.unreduced) continue;
      result_.states = result.states;
      if (!result.kept) {
        result_.exhausted = result.exhausted;
        result_.covered = result.level;
        return;
      }
      if (result.kept->ending.Matches(passing_)) {
        // It ends after all, on some schedules.
        endless_ = false;
        step_limit_ = kLongRun;
        return Exhaust({passing_, false});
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
      step_limit_ = std::min(step_limit_, UINT64_MAX / 8) * 8;
      run_time_ *= options_.timeout.count() == 0 ? 2 : 1;
      return false;
    }
    if (++false_alarms_ == kMostFalseAlarms / 2) {
      rewinding_ = Rewinding::kNever;
      result_.rewound = fast_ = false;
    }
    return false_alarms_ >= kMostFalseAlarms;
  }

  Run Shrink(const Run& run) {
    if (run.departures.empty()) return run;
    Phase phase =
        PhaseOf(Task::kShrink, fast_ ? 500 + 1000 * std::min(run.preemptions / 4, 8U) : 16);
    if (run.ending.kind == Ending::kHang) phase.task.quota = 16;
    if (run.ending.kind != Ending::kHang) phase.task.step_limit = 2 * run.decisions + 4096;
    phase.start = run;
    phase.deadline = MonotonicNow() + kShrinkTime;
    return Perform(phase).kept.value_or(run);
  }

  // Tries every schedule with fewer preemptions, if there are few enough. True if none fails alike.
  bool Minimize(Run& run) {
    if (run.preemptions == 0 || !result_.rewound || run.ending.kind == Ending::kHang) {
      return run.preemptions == 0;
    }
    Phase phase = SearchPhase({run.ending, true}, Strategy::kExhaustive, 4000);
    phase.start.accesses = run.accesses;
    phase.jobs = 1;
    phase.frontier.bound = run.preemptions - 1;
    phase.deadline = MonotonicNow() + kShrinkTime / 4;
    const PhaseResult result = Perform(phase);
    if (result.kept) {
      const Strategy finder = run.strategy;
      run = Shrink(*result.kept);
      run.strategy = finder;
    }
    return result.level >= run.preemptions || result.exhausted;
  }

  // The recording of a hang is made in real time, to be sure that it is one.
  std::optional<Taken> RecordAlike(const Run& run) {
    Take take{.run = run, .limits = {.time = run_time_}, .needed = true};
    if (run.ending.kind == Ending::kHang) {
      take.real_time = true;
      if (options_.timeout.count() == 0 && default_.ending.kind != Ending::kHang) {
        take.limits.time +=
            2 * skipped_time_ + (skipped_time_ > kSecond / 10 ? options_.max_delay.count() : 0);
      }
    }
    const std::optional<Taken> taken = workbench_.Record(take);
    return taken && taken->ending.Matches(run.ending) ? taken : std::nullopt;
  }

  bool Keep(const Run& run, Verdict verdict) {
    const std::optional<Taken> taken = RecordAlike(run);
    if (taken) StoreSchedule(*taken, verdict, options_);
    return taken.has_value();
  }

  // Only a failure that happens again in an ordinary recording is reported.
  bool Confirm(const Run& found, bool fewest = false) {
    result_.progress = workbench_.progress();
    Run run = Shrink(found);
    fewest = fewest || Minimize(run);
    std::optional<Taken> taken = RecordAlike(run);
    if (!taken && run.departures != found.departures) {
      fewest = false;
      taken = RecordAlike(run = found);
    }
    if (!taken) return false;
    Failure& failure = result_.failure.emplace(KeepFailure(*taken, options_));
    StoreSchedule(*taken, Verdict::kBan, options_);
    failure.preemptions = run.preemptions;
    failure.fewest = fewest;
    if (run.departures.empty() && !run.accesses.empty()) {
      failure.preemptions.reset();
      failure.fewest = false;
      failure.story = {
          "a thread is switched out between two racing accesses, at the end of its time slice"};
    }
    if (run.departures.empty()) return true;
    failure.strategy = kStrategyNames.at(static_cast<std::size_t>(run.strategy));
    Phase story = PhaseOf(Task::kFollow, 1);
    story.start = run;
    story.narrates = true;
    story.deadline = MonotonicNow() + kShrinkTime;
    if (!workbench_.interrupted()) Perform(story);
    failure.story = Abridge(workbench_.Story());
    return true;
  }

  // Where a schedule cannot be repeated, every run is recorded, so that a failure need not be.
  void RecordUnderChaos() {
    std::uint64_t index = 0;
    const auto next = [&]() -> std::optional<Take> {
      if (Over()) return std::nullopt;
      return Take{.run = {.accesses = points_.chosen()},
                  .chaos_seed = Mix(options_.seed, index++ * options_.shards + options_.shard),
                  .limits = {.time = run_time_ + skipped_time_},
                  .real_time = true};
    };
    const auto fails = [this](const Taken& taken) { return !taken.ending.Matches(passing_); };
    const std::optional<Taken> taken =
        workbench_.RecordUntil(options_.jobs, deadline_, next, fails);
    if (!taken) return;
    result_.failure = KeepFailure(*taken, options_);
    result_.failure->strategy = "chaos";
    StoreSchedule(*taken, Verdict::kBan, options_);
  }

  void SearchByRecording() {
    result_.repeatable = result_.rewound = fast_ = false;
    result_.progress = {};
    if (result_.threaded) Refine();
    RecordUnderChaos();
  }

  void SearchServer() {
    const std::int64_t start = MonotonicNow();
    const bool timed = options_.timeout.count() != 0;
    const std::optional<Taken> taken = workbench_.Record(
        {.limits = {.time = timed ? run_time_ : kServerTimeout}, .real_time = true});
    if (!taken) return;
    if (!taken->client_started) {
      throw UserError(Cause{"the server never came to wait for a client"},
                      Remedy{"check under `samerun run` that it starts, and that it listens on "
                             "loopback or a Unix socket"});
    }
    if (!taken->ending.Matches(passing_)) {
      result_.failure = KeepFailure(*taken, options_);
      result_.failure->by_default = true;
      return;
    }
    if (!timed) run_time_ = 30 * kSecond + 20 * (MonotonicNow() - start);
    RecordUnderChaos();
  }

  const ExploreOptions& options_;
  Workbench workbench_;
  Points points_;
  const Ending passing_;
  std::int64_t deadline_;
  std::int64_t run_time_;
  std::uint64_t step_limit_ = kLongRun;

  Run default_;
  std::int64_t default_time_ = 0;
  std::int64_t skipped_time_ = 0;
  std::vector<Run> leads_;
  std::uint64_t round_ = 0;
  std::size_t candidates_ = options_.targets.size();  // After the last survey.
  int false_alarms_ = 0;
  bool endless_ = false;
  Rewinding rewinding_ = Rewinding::kLate;
  bool fast_ = false;  // A run takes microseconds, not milliseconds, to set up.
  bool discovers_ = true;
  bool tried_frequent_ = false;
  bool refined_ = false;
  bool saw_giving_up_ = false;
  ExploreResult result_;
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
