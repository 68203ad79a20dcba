#include "supervisor/live/live_session.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>

#include "schedstore/support/counted.h"
#include "supervisor/report/syscall_name.h"
#include "supervisor/trace/memory_hash.h"
#include "supervisor/trace/x86_64/this_cpu.h"

namespace samerun {
namespace {

constexpr std::int64_t kSaveInterval = kSecond;
constexpr std::int64_t kHitsInterval = 30 * kSecond;
constexpr std::int64_t kShortestHashInterval = 5 * kSecond;
// Hashing memory stops the guest, so it may take only so small a part of its time.
constexpr std::int64_t kHashShare = 200;

std::string Summary(const Stats& stats) {
  // Rounded down, so that 100.0% means all.
  const std::uint64_t share =
      stats.requests == 0 ? 0 : stats.requests_reused * 1000 / stats.requests;
  // That goes without saying for a server.
  const bool timers_raced = stats.real_time != 0 && stats.requests <= 1;
  return fmt::format("{} in {}, {}.{}% reused; {}, {}{}", Counted(stats.requests, "request"),
                     Counted(stats.windows, "window"), share / 10, share % 10,
                     Counted(stats.schedules, "schedule"), Counted(stats.preemptions, "preemption"),
                     timers_raced ? "; timers went by real time" : "");
}

// A pipe that we kept open would keep its reader waiting for as long as a daemon runs.
void LetGoOfStderr() {
  struct stat status {};
  if (fstat(STDERR_FILENO, &status) == 0 && S_ISFIFO(status.st_mode)) {
    dup2(UniqueFd(open("/dev/null", O_WRONLY)).get(), STDERR_FILENO);
  }
}

}  // namespace

ModuleRecord RecordOf(const std::string& program) {
  if (const auto module = Module::Open(program)) return {module->id(), program, module->build_id()};
  // A script is known by its path; its interpreter and libraries by their build ids.
  std::uint64_t id = 0;
  for (const char letter : program) id = Mix(id, static_cast<unsigned char>(letter));
  return {ModuleId{id}, program, fmt::format("{:016x}", id)};
}

LiveSession::LiveSession(Supervisor& supervisor, const LiveOptions& options,
                         const std::string& program, int epoll)
    : supervisor_(supervisor),
      options_(options),
      learner_(supervisor.world(), OpenStore(program), {options.frozen, options.approved_only}),
      watchdog_(supervisor, learner_, epoll),
      next_save_(started_ + kSaveInterval),
      next_hits_(started_ + kHitsInterval),
      next_hash_(started_ + kShortestHashInterval) {
  if (options.recording.empty()) {
    lanes_.Follow(learner_.book().lane_plan, options.lanes, !options.frozen);
    return;
  }
  recorder_.emplace(
      supervisor.world().control, options.recording, options.overwrite,
      RecordingStart{options.command, time(nullptr), VisibleCpuFeatures(options.portable),
                     supervisor.world().setup, options.frozen, options.approved_only},
      learner_.book());
  if (options.keep.amount != 0) flight_.emplace(supervisor, *recorder_, options.keep, modules_);
}

Book LiveSession::OpenStore(const std::string& program) {
  const ModuleRecord record = RecordOf(program);
  if (std::optional<Book> book = options_.book) {
    book->program = record;
    return *std::move(book);
  }
  std::string path = options_.store;
  // A recording follows a store only if it is given one.
  if (path.empty() && options_.recording.empty()) {
    path = DefaultStorePath(program);
    if (options_.frozen && !std::filesystem::exists(path)) path.clear();
  }
  if (path.empty()) return {record, {}, {}, {}, {}};
  store_.emplace(path, options_.frozen ? Store::Access::kReadOnly : Store::Access::kReadWrite);
  Store::Loaded loaded = store_->Load(record, ReadBuildId);
  if (!loaded.stale.empty()) Say(loaded.stale);
  loaded.book.program = record;
  return std::move(loaded.book);
}

std::uint32_t LiveSession::IdentifyFile(const std::string& source, const std::string& path) {
  const UniqueFd fd(open(source.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    const std::string problem =
        fmt::format("cannot read {}, which the guest mapped: {}", path, ErrnoText());
    if (recorder_ && !recorder_->stopped())
      Say("RECORDING STOPPED, and the guest goes on: " + problem);
    if (recorder_) recorder_->Cut(problem);
    return 0;
  }
  const std::uint64_t stamp = StampOf(status);
  if (const auto known = files_by_stamp_.find(stamp); known != files_by_stamp_.end())
    return known->second;
  const std::shared_ptr<const Module> module = Module::Open(fd.get(), path);
  std::uint32_t id = ++last_file_;
  if (recorder_) id = recorder_->AddFile(id, fd.get(), path, module);
  if (module != nullptr) {
    modules_[id] = module;
    if (IsSettled(status, time(nullptr) * kSecond)) files_by_stamp_[stamp] = id;
  }
  return id;
}

std::shared_ptr<const Module> LiveSession::ModuleOf(std::uint32_t file) {
  const auto found = modules_.find(file);
  return found != modules_.end() ? found->second : nullptr;
}

std::vector<SiteRequest> LiveSession::ExtraSites(Tracee&, const MappedModule& mapping) {
  learner_.NoteModule(*mapping.module);
  std::vector<SiteRequest> sites = lanes_.SitesIn(mapping);
  std::ranges::move(RequestsFor(learner_.sites(), mapping), std::back_inserter(sites));
  return sites;
}

void LiveSession::NoteFailure(Report report) {
  Say(FormatReport(report));
  learner_.NoteFailure(report.thread);
  if (failure_.kind.empty() || supervisor_.world().control.holder == kFirstProcessSlot) {
    failure_ = std::move(report);
  }
}

std::uint64_t LiveSession::Serve(Tracee& tracee, Request request,
                                 const RequestArguments& arguments) {
  switch (request) {
    case Request::kJournal:
      if (recorder_) recorder_->MakeRoom();
      return 0;
    case Request::kHashMemory: {
      supervisor_.world().control.hash_wanted = false;
      if (!recorder_ || recorder_->stopped()) return 0;
      const std::int64_t start = MonotonicNow();
      const std::uint64_t hash = HashMemory(tracee);
      next_hash_ = start + std::max(kShortestHashInterval, kHashShare * (MonotonicNow() - start));
      return hash;
    }
    case Request::kCrash: {
      const int signal = static_cast<int>(arguments[0]);
      if (IsCrash(signal)) {
        NoteFailure(ReportSignal(supervisor_, signal));
      } else if (recorder_ && failure_.kind.empty() && tracee.slot() == kFirstProcessSlot) {
        // Somebody may have ended a guest that hung, and will want to know where.
        failure_ = ReportSignal(supervisor_, signal);
      }
      return 0;
    }
    case Request::kStuck: {
      if (failure_.kind == "deadlock") return 1;
      Report report = ReportStuck(supervisor_);
      if (report.kind.empty()) return 0;
      failure_ = {};
      NoteFailure(std::move(report));
      return 1;
    }
    case Request::kSnapshot:
      if (flight_) flight_->TakeSnapshot({arguments[0]});
      return 0;
    case Request::kFrameRule:
      return lanes_.FrameRuleAt(tracee, arguments[0]);
    case Request::kRefused:
      if (refused_calls_.insert(arguments[0]).second) {
        Say(SyscallName(static_cast<int>(arguments[0])) +
            " cannot be recorded, so the guest got ENOSYS");
      }
      return 0;
    default:
      return 0;
  }
}

Stats LiveSession::CurrentStats() const {
  Stats stats = learner_.stats();
  stats.ptrace_stops = supervisor_.stops();
  return stats;
}

RecordingProgress LiveSession::Progress() const {
  return {MonotonicNow() - started_, CurrentStats(), status_, "", failure_};
}

void LiveSession::Save(Learner::Ending ending, bool with_hits) {
  std::optional<Book> delta =
      store_ && !options_.frozen ? learner_.TakeDelta(ending, with_hits) : std::nullopt;
  if (!delta) return;
  if (ending == Learner::Ending::kPassed) delta->lane_plan = lanes_.Learned();
  background_.Post([this, delta = *std::move(delta)] {
    constexpr std::size_t kMostRetries = 256;
    if (unsaved_.size() < kMostRetries) unsaved_.push_back(delta);
    try {
      for (; !unsaved_.empty(); unsaved_.erase(unsaved_.begin())) store_->Merge(unsaved_.front());
      store_failed_ = false;
    } catch (const std::exception& error) {
      if (!std::exchange(store_failed_, true)) {
        Say(std::string("new schedules are not being saved, and the guest goes on: ") +
            error.what());
      }
    }
  });
}

void LiveSession::AdviseLanes() {
  constexpr std::int64_t kLongQueueing = 3 * kSecond;
  if (advised_lanes_ || watchdog_.queueing_time() < kLongQueueing) return;
  advised_lanes_ = true;
  if (options_.quiet || options_.lanes != 0 || recorder_ || UsableCores() == 1 ||
      (learner_.book().lane_plan && learner_.book().lane_plan->checked)) {
    return;
  }
  Say("threads queue for one lane; to use more, check a typical run for races with `samerun record "
      "--store STORE -o FILE -- COMMAND`, and run with that store");
}

std::int64_t LiveSession::OnTick() {
  AdviseLanes();
  const std::int64_t now = MonotonicNow();
  if (now >= next_save_ && !background_.busy()) {
    next_save_ = now + kSaveInterval;
    const bool with_hits = now >= next_hits_;
    if (with_hits) next_hits_ = now + kHitsInterval;
    Save(Learner::Ending::kStillRunning, with_hits);
  }
  if (recorder_) {
    if (now >= next_hash_ && flight_ && flight_->HashWouldStall()) {
      next_hash_ = now + kShortestHashInterval;
    }
    if (now >= next_hash_ && !recorder_->stopped()) supervisor_.world().control.hash_wanted = true;
    recorder_->Tick([this] { return Progress(); });
  }
  if (flight_) flight_->Tick();
  monitor_.Tick(recorder_ ? &*recorder_ : nullptr);
  return watchdog_.Tick();
}

void LiveSession::OnDeath(const Tracee& tracee, int status, bool orderly) {
  const bool first = tracee.pid() == supervisor_.world().setup.pid && !status_;
  if (first) status_ = status;
  if (!tracee.has_agent()) {
    // The exec failed, and the launcher has said why.
    if (recorder_) std::filesystem::remove(options_.recording);
    return;
  }
  if (recorder_ && !orderly) {
    recorder_->Cut(
        fmt::format("process {} was killed by {}", tracee.pid(), SignalName(WTERMSIG(status))));
  }
  if (supervisor_.tracees().size() == 1) {
    Finish();
  } else if (first) {
    LetGoOfStderr();
  }
}

void LiveSession::Abandon(const std::string& reason) {
  if (!recorder_) return;
  flight_.reset();
  recorder_->Cut(reason);
  recorder_->Finish(Progress(), learner_.Everything());
}

void LiveSession::Finish() {
  const bool failed = status_ && WIFSIGNALED(*status_) && IsCrash(WTERMSIG(*status_));
  Save(failed ? Learner::Ending::kFailed : Learner::Ending::kPassed, true);
  flight_.reset();
  if (recorder_) recorder_->Finish(Progress(), learner_.Everything());
  background_.Drain();
  monitor_.Finish(recorder_ ? &*recorder_ : nullptr);
  const Stats stats = CurrentStats();
  if (!options_.quiet) Say(Summary(stats));
  if (options_.on_finish) options_.on_finish(stats);
}

}  // namespace samerun
