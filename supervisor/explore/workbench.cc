#include "supervisor/explore/workbench.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

#include "supervisor/explore/client.h"
#include "supervisor/explore/sandbox.h"
#include "supervisor/live/launch.h"

namespace samerun {
namespace {

constexpr std::int64_t kProgressInterval = 200 * kMillisecond;

// Zeros that children share with us.
template <typename T>
class Shared {
 public:
  Shared() : fd_(CheckCall(memfd_create("samerun-search", MFD_CLOEXEC), "memfd_create")) {
    void* memory =
        ftruncate(fd(), sizeof(T)) != 0
            ? MAP_FAILED
            : mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd(), 0);
    if (memory == MAP_FAILED) {
      throw UserError(
          Cause{"cannot reserve the memory that a search shares: " + ErrnoText()},
          Remedy{"lift the limits on address space (ulimit -v) and file size (ulimit -f)"});
    }
    value_ = static_cast<T*>(memory);
  }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { munmap(value_, sizeof(T)); }

  int fd() const { return fd_.get(); }
  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  UniqueFd fd_;
  T* value_;
};

sigset_t AwaitedSignals() {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&set, number);
  return set;
}

Run ToRun(const RunRecord& record, const std::vector<Site>& accesses) {
  Run run{record.ending,
          record.strategy,
          record.preemptions,
          record.decisions,
          record.digest,
          {record.departures.begin(), record.departures.end()},
          std::make_shared<Script>(),
          accesses};
  run.script->Assign(record.script);
  return run;
}

void Prepare(Job& job, const Phase& phase, std::uint32_t index, std::int64_t max_delay) {
  job.rewinding = phase.rewinding;
  job.narrates = phase.narrates;
  job.max_delay = max_delay;
  job.searcher.task = phase.task;
  job.searcher.task.seed = Mix(phase.task.seed, index);
  RunRecord& kept = job.searcher.kept;
  const Run& start = phase.start;
  kept.ending = start.ending;
  kept.strategy = start.strategy;
  kept.preemptions = start.preemptions;
  kept.decisions = start.decisions;
  for (const Departure& departure : start.departures) kept.departures.PushBack(departure);
  if (start.script != nullptr) kept.script.Assign(*start.script);
}

bool HasFound(const Job& job) { return job.searcher.done && job.searcher.found; }

PhaseResult ResultOf(const Phase& phase, const Board& board) {
  const std::span<const Job> jobs(board.jobs.data(), phase.jobs);
  PhaseResult result;
  const auto winner = std::ranges::find_if(jobs, HasFound);
  const Searcher& first = (winner != jobs.end() ? *winner : jobs[0]).searcher;
  if (first.found) result.kept = ToRun(first.kept, phase.start.accesses);
  for (const auto* lead : {&first.richest, &first.novel}) {
    if (lead->empty() || (lead == &first.novel && std::ranges::equal(*lead, first.richest)))
      continue;
    result.leads.push_back(
        {.departures = {lead->begin(), lead->end()}, .accesses = phase.start.accesses});
  }
  result.survey.assign(first.survey.begin(), first.survey.end());
  if (jobs[0].changes_kernel) result.calls.assign(jobs[0].calls.begin(), jobs[0].calls.end());
  result.rewound = jobs[0].rewound;
  result.forks = jobs[0].forks;
  result.saw_giving_up =
      std::ranges::any_of(jobs, [](const Job& job) { return job.searcher.saw_giving_up; });
  result.exhausted = board.frontier.exhausted();
  result.level = board.frontier.level();
  result.states = board.frontier.states();
  return result;
}

}  // namespace

std::uint64_t EstimateDistinct(std::span<const std::uint8_t> ranks) {
  const auto size = static_cast<double>(ranks.size());
  const auto empty = static_cast<double>(std::ranges::count(ranks, 0));
  double sum = 0;
  for (const std::uint8_t rank : ranks) sum += std::ldexp(1, -rank);
  constexpr double kBiasCorrection = 0.7213;
  const double raw = kBiasCorrection * size * size / sum;
  // While few have been seen, the share of empty places tells more.
  return std::llround(raw <= 2.5 * size && empty > 0 ? size * std::log(size / empty) : raw);
}

Workbench::Workbench(const ExploreOptions& options) : options_(options), scratch_(options.input) {
  signal(SIGCHLD, SIG_DFL);
  const sigset_t set = AwaitedSignals();
  sigprocmask(SIG_BLOCK, &set, &old_mask_);
  // The watchdog goes by the real clock, and must find no virtual timer overdue.
  constexpr std::int64_t kYear = 365 * 86400L * kSecond;
  clock_ = {options.client.empty(), time(nullptr) * kSecond,
            MonotonicNow() / kSecond * kSecond + kYear, 0};
  started_ = MonotonicNow();
}

Workbench::~Workbench() {
  scratch_.Remove();  // While no signal can end us.
  const sigset_t set = AwaitedSignals();
  for (const timespec now{}; sigtimedwait(&set, nullptr, &now) > 0;) {
  }
  sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
}

ExploreProgress Workbench::progress() const {
  return {runs_, std::min(EstimateDistinct(orders_), runs_),
          static_cast<double>(MonotonicNow() - started_) / kSecond};
}

void Workbench::Pause() {
  const sigset_t set = AwaitedSignals();
  const timespec moment{0, 10 * kMillisecond};
  const int signal = sigtimedwait(&set, nullptr, &moment);
  if (signal > 0 && signal != SIGCHLD) ++interrupts_;
  if (!options_.on_progress || MonotonicNow() < next_progress_) return;
  next_progress_ = MonotonicNow() + kProgressInterval;
  options_.on_progress(progress());
}

LiveOptions Workbench::OptionsFor(const Run& run) const {
  LiveOptions live;
  live.command = options_.command;
  live.quiet = true;
  live.lanes = 1;
  live.book.emplace().sites.assign(loops_.begin(), loops_.end());
  live.book->guards = options_.guards;
  live.book->schedules.push_back({ProgramScheduleId(run.departures),
                                  ScheduleKind::kProgram,
                                  Standing::kLearned,
                                  0,
                                  {},
                                  run.departures,
                                  run.accesses});
  return live;
}

std::unique_ptr<Child> Workbench::Start(LiveOptions live, SearchSession::Purpose purpose,
                                        int board_fd, bool real_time) {
  purpose.limits.memory = options_.memory_mib * kMiB;
  purpose.has_client = !options_.client.empty();
  scratch_.Empty(kLogName);
  live.prepare = [&](World& world) {
    if (!real_time) world.control.virtual_clock = clock_;
    world.control.searching = purpose.board != nullptr;
    world.control.search_job = purpose.job;
    if (board_fd >= 0) CheckCall(dup2(board_fd, world.setup.own_fds[kFilesFd]), "dup2");
  };
  live.make_session = [&](Supervisor& supervisor, const std::string& program) {
    OpenLog(kScratchInside);
    return std::make_unique<SearchSession>(supervisor, live, program, purpose);
  };
  return std::make_unique<Child>(scratch_.path(), purpose.limits.memory, [&] {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    Fork(kScratchInside, [&] {
      // By its name in the layered view, the guest could only change a copy.
      dup2(UniqueFd(open((scratch_.path() + kInputName).c_str(), O_RDONLY | O_CLOEXEC)).get(), 0);
      Launch(live);
    });
    if (purpose.has_client) return RunClient(options_.client, live.recording, purpose.notes);
    while (wait(nullptr) > 0) {
    }
  });
}

PhaseResult Workbench::Perform(const Phase& phase) {
  const Shared<Board> board;
  const Shared<std::array<LaunchNotes, kMaxJobs>> notes;
  const std::span<Job> jobs(board->jobs.data(), phase.jobs);
  board->frontier.Start(phase.frontier);
  for (std::uint32_t i = 0; i < phase.jobs; ++i)
    Prepare(jobs[i], phase, i, options_.max_delay.count());
  if (phase.narrates) scratch_.Empty(kStoryName);
  const std::uint64_t runs_before = runs_;
  const auto count = [&] {
    runs_ = runs_before;
    for (const Job& job : jobs) {
      runs_ += job.searcher.runs;
      std::ranges::transform(orders_, job.searcher.orders, orders_.begin(), std::ranges::max);
    }
  };
  std::vector<std::unique_ptr<Child>> launches(phase.jobs);
  std::vector<std::uint64_t> runs_at_launch(phase.jobs);
  for (; !interrupted() && MonotonicNow() < phase.deadline; count(), Pause()) {
    for (std::uint32_t i = 0; i < phase.jobs; ++i) {
      if (launches[i] != nullptr && !launches[i]->Ended()) continue;
      const Searcher& searcher = jobs[i].searcher;
      const bool fruitless = !searcher.done && searcher.runs == runs_at_launch[i];
      if (launches[i] != nullptr && (fruitless || searcher.running)) scratch_.ThrowLogged();
      launches[i] = nullptr;
      LaunchNotes& note = notes->at(i);
      loops_.insert(note.loops.begin(), note.loops.end());
      note.loops.Truncate(0);
      if (searcher.done) continue;
      runs_at_launch[i] = searcher.runs;
      LiveOptions live = OptionsFor({.accesses = phase.start.accesses});
      live.frozen = true;
      launches[i] = Start(live, {&*board, i, note, {.time = phase.run_time}}, board.fd(), false);
    }
    const auto winner = std::ranges::find_if(jobs, HasFound);
    if (winner != jobs.end() ? launches[winner - jobs.begin()] == nullptr
                             : std::ranges::all_of(launches, std::logical_not{})) {
      break;
    }
  }
  launches.clear();
  count();
  PhaseResult result = ResultOf(phase, *board);
  result.skipped = notes->front().skipped;
  return result;
}

std::optional<Taken> Workbench::RecordUntil(std::uint32_t jobs, std::int64_t deadline,
                                            const std::function<std::optional<Take>()>& next,
                                            const std::function<bool(const Taken&)>& wanted) {
  struct Slot {
    Shared<LaunchNotes> notes;
    std::unique_ptr<Child> launch;
    Take take;
  };
  std::vector<std::optional<Slot>> slots(jobs);
  for (; MonotonicNow() < deadline; Pause()) {
    for (std::uint32_t i = 0; i < jobs; ++i) {
      std::optional<Slot>& slot = slots[i];
      const std::string name = fmt::format("/take{}", i);
      if (slot && interrupts_ > (slot->take.needed ? 1 : 0)) return std::nullopt;
      if (slot && !slot->launch->Ended()) continue;
      if (slot) {
        if (!slot->notes->has_ending) scratch_.ThrowLogged();
        const LaunchNotes& notes = *slot->notes;
        Taken taken{
            notes.ending, scratch_.path() + name, std::move(slot->take), notes.client_started,
            notes.client_ended && notes.ending.Matches({Ending::kExit, notes.client_status})};
        if (taken.take.chaos_seed) {
          ++runs_;
          NoteOrder(orders_, notes.order);
        }
        if (wanted(taken)) return taken;
        slot.reset();
      }
      std::optional<Take> take = next();
      if (!take) continue;
      LiveOptions live = OptionsFor(take->run);
      live.recording = kScratchInside + name;
      live.overwrite = true;
      if (take->chaos_seed) {
        live.chaos = options_.client.empty() ? Chaos::Span::kAlways : Chaos::Span::kServing;
        live.chaos_strategy = options_.strategy;
        live.chaos_seed = *take->chaos_seed;
      }
      slot.emplace();
      slot->launch = Start(live, {nullptr, i, *slot->notes, take->limits}, -1, take->real_time);
      slot->take = *std::move(take);
    }
    if (std::ranges::none_of(slots, &std::optional<Slot>::has_value)) break;
  }
  return std::nullopt;
}

std::optional<Taken> Workbench::Record(const Take& take) {
  return RecordUntil(
      1, kNever, [&take] { return take; }, [](const Taken&) { return true; });
}

std::optional<std::string> Workbench::Compute(std::int64_t deadline,
                                              const std::function<std::string()>& body) {
  constexpr const char* kName = "/computed";
  Child child(scratch_.path(), [&] {
    const std::string result = body();
    CheckCall(std::ofstream(scratch_.path() + kName) << result << std::flush ? 0 : -1, "write");
  });
  for (; !child.Ended(); Pause()) {
    if (interrupted() || MonotonicNow() >= deadline) return std::nullopt;
  }
  return child.failed() ? std::nullopt : std::optional(scratch_.Read(kName));
}

std::vector<std::string> Workbench::Story() const {
  std::vector<std::string> lines;
  std::istringstream story(scratch_.Read(kStoryName));
  for (std::string line; std::getline(story, line);) lines.push_back(line);
  return lines;
}

}  // namespace samerun
