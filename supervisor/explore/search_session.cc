#include "supervisor/explore/search_session.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "enforce/search/x86_64/thread_state.h"
#include "schedstore/support/printable.h"
#include "supervisor/explore/sandbox.h"
#include "supervisor/explore/x86_64/address_form.h"
#include "supervisor/trace/memory_hash.h"

namespace samerun {
namespace {

constexpr std::int64_t kMemoryCheckInterval = 20 * kMillisecond;
constexpr std::int64_t kTimeToDie = 2 * kSecond;
constexpr std::int64_t kIdleShare = 16;  // Of its time limit, for which a run may wait in vain.
constexpr std::uint64_t kLargestScan = std::uint64_t{4} << 30;

std::uint64_t PrivateMemoryOf(pid_t pid) {
  std::uint64_t size = 0;
  std::uint64_t resident = 0;
  std::uint64_t shared = 0;
  std::ifstream(fmt::format("/proc/{}/statm", pid)) >> size >> resident >> shared;
  return (resident - std::min(shared, resident)) * kPageSize;
}

// The innermost frame that is the user's own code, if any is.
std::string PlaceOf(const std::vector<StackFrame>& stack) {
  const auto own = std::ranges::find_if(stack, [](const StackFrame& frame) {
    const std::string module = std::filesystem::path(frame.module).filename();
    return !module.starts_with("libc.so") && !module.starts_with("libstdc++") &&
           !module.starts_with("ld-linux") && !frame.file.starts_with("/usr/include/") &&
           frame.function != "_start";
  });
  if (own == stack.end()) return stack.size() > 1 ? " in " + FormatFrame(stack[1]) : "";
  return own->file.empty() ? " in " + FormatFrame(*own)
                           : fmt::format(" in {} at {}:{}", own->function, own->file, own->line);
}

}  // namespace

SearchSession::SearchSession(Supervisor& supervisor, const LiveOptions& options,
                             const std::string& program, const Purpose& purpose)
    : LiveSession(supervisor, options, program, supervisor.world().setup.own_fds[kEpollFd]),
      supervisor_(supervisor),
      purpose_(purpose),
      job_(purpose.board != nullptr ? &purpose.board->jobs.at(purpose.job) : nullptr) {}

std::vector<SiteRequest> SearchSession::ExtraSites(Tracee& tracee, const MappedModule& mapping) {
  std::vector<SiteRequest> requests = LiveSession::ExtraSites(tracee, mapping);
  for (SiteRequest& request : requests) {
    if (job_ != nullptr && request.kind == SiteKind::kAccess) DescribeAccess(mapping, request);
  }
  return requests;
}

bool SearchSession::ListPages(const Tracee& tracee) {
  constexpr std::uint64_t kPresentOrSwapped = 3UL << 62;
  constexpr std::uint64_t kOfFile = 1UL << 61;
  job_->pages.Truncate(0);
  job_->writable.Truncate(0);
  job_->shares_memory = false;
  std::vector<std::uint64_t> entries;
  for (const MapsEntry& mapping : tracee.Maps()) {
    const AddressRange range{mapping.start, mapping.end};
    if (!IsGuestData(mapping) || kSearchRange.Holds(range)) continue;
    job_->shares_memory = job_->shares_memory || mapping.shared;
    if (mapping.shared) continue;
    if (mapping.end - mapping.start > kLargestScan) return false;
    job_->writable.PushBack(range);
    entries.assign((mapping.end - mapping.start) / kPageSize, 0);
    tracee.ReadPagemap(mapping.start, entries);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const bool written = (entries[i] & kPresentOrSwapped) != 0 && (entries[i] & kOfFile) == 0;
      if (written && !job_->pages.PushBack(mapping.start + i * kPageSize)) return false;
    }
  }
  return true;
}

void SearchSession::Narrate(const Tracee& tracee, const RequestArguments& arguments) {
  const auto [request, moment, from_id, next_slot, preempts, unused] = arguments;
  const State& state = supervisor_.world().state;
  const Thread& from = state.threads[state.current_slot];
  const Thread& next = state.threads[next_slot];
  const std::string here = PlaceOf(StackOf(tracee, state.current_slot, names_));
  std::string line = fmt::format("{}thread {} ", preempts != 0 ? 'P' : ' ', from_id);
  if (static_cast<std::uint64_t>(from.id) != from_id) {
    line += "ends";
  } else if (static_cast<Moment>(moment) == Moment::kStep) {
    const bool calls = from.location == kKernelLocation;
    line += fmt::format("is switched out before its {}{}",
                        calls ? "syscall" : OperationName(from.last_operation), here);
  } else {
    line += (from.wait == Wait::kNone ? "gives way" : "waits") + here;
  }
  const Tracee* owner = supervisor_.TraceeIn(next.process_slot);
  const std::string there =
      owner != nullptr && next.steps != 0 ? PlaceOf(StackOf(*owner, next_slot, names_)) : "";
  line += fmt::format("; thread {} {}{}", static_cast<unsigned>(next.id),
                      next.heap_place != 0 ? "comes to the end of its timed wait"
                      : next.steps == 0    ? "starts"
                                           : "goes on",
                      there);
  std::ofstream(std::string(kScratchInside) + kStoryName, std::ios::app) << Printable(line) << '\n';
}

std::uint64_t SearchSession::ServeSearch(Tracee& tracee, Request request,
                                         const RequestArguments& arguments) {
  if (request == Request::kStuck) job_->deadlocked = true;
  if (request != Request::kSearch) return request == Request::kStuck ? 1 : 0;
  switch (static_cast<SearchRequest>(arguments[0])) {
    case SearchRequest::kListPages:
      return ListPages(tracee) ? 1 : 0;
    case SearchRequest::kEndOthers:
      for (auto other = supervisor_.tracees().begin(); other != supervisor_.tracees().end();) {
        Tracee& ended = *(other++)->second;
        if (&ended != &tracee) supervisor_.Remove(ended);
      }
      return 0;
    case SearchRequest::kNarrate:
      Narrate(tracee, arguments);
      return 0;
    default:
      EndLaunch();
  }
}

std::uint64_t SearchSession::Serve(Tracee& tracee, Request request,
                                   const RequestArguments& arguments) {
  if (job_ != nullptr) return ServeSearch(tracee, request, arguments);
  const std::uint64_t answer = LiveSession::Serve(tracee, request, arguments);
  const int signal = static_cast<int>(arguments[0]);
  // A server may outlive a worker process, which has crashed all the same.
  if (request == Request::kCrash && purpose_.has_client && IsCrash(signal)) {
    purpose_.notes.Conclude({Ending::kSignal, signal});
  }
  // Nobody will send the signal that a guest elsewhere might be waiting for.
  if (request == Request::kStuck && answer == 0) Stop({Ending::kDeadlock, 0});
  if (request == Request::kStuck) purpose_.notes.Conclude({Ending::kDeadlock, 0});
  return answer;
}

void SearchSession::Stop(const Ending& ending) {
  if (job_ != nullptr) {
    supervisor_.RemoveAll();
    if (job_->searcher.running) {
      job_->searcher.EndRun(ending, supervisor_.world().state.departures, purpose_.board->frontier);
    }
    EndLaunch();
  }
  purpose_.notes.Conclude(ending);
  if (kill_at_ != kNever) return;
  kill_at_ = MonotonicNow() + kTimeToDie;
  for (const auto& [pid, tracee] : supervisor_.tracees()) kill(pid, SIGABRT);
}

void SearchSession::EndLaunch() {
  LaunchNotes& notes = purpose_.notes;
  notes.skipped = supervisor_.world().control.virtual_clock.skew;
  for (const KnownSite& site : learner().new_sites()) notes.loops.PushBack(site);
  _exit(0);  // The guest dies with us.
}

std::optional<Ending::Limit> SearchSession::PassedLimit() {
  const std::int64_t now = MonotonicNow();
  if (job_ != nullptr) {
    const Searcher& searcher = job_->searcher;
    if (std::exchange(runs_, searcher.runs) != runs_ || !searcher.running) run_started_ = now;
    // Where waits take no time, a guest is idle only if it waits for input, and none will come.
    const World& world = supervisor_.world();
    const bool idle = world.control.virtual_clock.on && world.control.idle &&
                      world.state.awaiting_helpers.empty();
    if (std::exchange(admissions_, world.state.admissions) != admissions_ || !idle ||
        run_started_ == now)
      idle_since_ = now;
    if (now - idle_since_ > purpose_.limits.time / kIdleShare) return Ending::kTime;
  }
  if (now - run_started_ > purpose_.limits.time) return Ending::kTime;
  if (supervisor_.world().state.points > purpose_.limits.points) return Ending::kSteps;
  if (now < next_memory_check_) return std::nullopt;
  next_memory_check_ = now + kMemoryCheckInterval;
  std::uint64_t memory = 0;
  for (const auto& [pid, tracee] : supervisor_.tracees()) {
    if (tracee->has_agent()) memory += PrivateMemoryOf(pid);  // Before that, it is our own.
  }
  return memory > purpose_.limits.memory ? std::optional(Ending::kMemory) : std::nullopt;
}

std::int64_t SearchSession::OnTick() {
  LaunchNotes& notes = purpose_.notes;
  notes.order = supervisor_.world().state.order_digest;
  notes.server_idle = supervisor_.world().control.idle.load();
  if (notes.client_ended) {
    if (notes.client_status == 0 && !notes.has_ending) {
      purpose_.notes.Conclude({Ending::kExit, 0});
      notes.finished = true;
      _exit(0);  // Nobody wants the recording.
    }
    Stop({Ending::kExit, notes.client_status});
  }
  if (const std::optional<Ending::Limit> limit = PassedLimit()) Stop({Ending::kHang, *limit});
  if (MonotonicNow() >= kill_at_) {
    for (const auto& [pid, tracee] : supervisor_.tracees()) kill(pid, SIGKILL);
  }
  return LiveSession::OnTick();
}

void SearchSession::OnDeath(const Tracee& tracee, int status, bool orderly) {
  if (!tracee.has_agent()) {
    throw UserError(Cause{"the program cannot be started"},
                    Remedy{"try it under `samerun run`, which says why"});
  }
  const Ending ending = Ending::FromStatus(status);
  const bool first = tracee.pid() == supervisor_.world().setup.pid;
  if (job_ != nullptr && first) Stop(ending);
  // A server's first process may leave its work to another, or be told to end by the client.
  if (first && !(purpose_.has_client && status == 0)) purpose_.notes.Conclude(ending);
  if (job_ != nullptr) return;
  LiveSession::OnDeath(tracee, status, orderly);
  LaunchNotes& notes = purpose_.notes;
  notes.order = supervisor_.world().state.order_digest;
  if (supervisor_.tracees().size() > 1) return;
  // A client that has told the server to end may yet fail.
  if (!notes.client_started || notes.client_ended)
    notes.Conclude({Ending::kExit, notes.client_status});
  notes.finished = true;
}

}  // namespace samerun
