#include "supervisor/live/learner.h"

#include <algorithm>
#include <utility>

#include "schedstore/store.h"

namespace samerun {

Learner::Learner(World& world, Book book, const Matcher::Options& options)
    : world_(world), book_(std::move(book)), options_(options), sites_(book_.sites) {
  Matcher& matcher = world.state.matcher;
  matcher.Configure(options);
  for (const Guard& guard : book_.guards) world.state.guards.stored.PushBack(guard);
  for (const Edge& edge : book_.edges) matcher.AddEdge(edge);
  loaded_edges_ = saved_edges_ = matcher.trie().size();
  for (const Schedule& schedule : book_.schedules) {
    if (schedule.kind != ScheduleKind::kRequest) continue;
    matcher.AddSchedule(schedule.id, schedule.standing, schedule.precondition);
  }
  if (const Schedule* schedule = ChooseProgramSchedule(book_, options.approved_only)) {
    followed_ = *schedule;
    for (const Departure& departure : schedule->departures) world.state.order.Add(departure);
    for (const Site& site : schedule->accesses) sites_.push_back({site, SiteRole::kAccess});
  } else if (ProgramMiss() == Miss::kBanned && !options.approved_only) {
    // Every failure counts as a hit of a banned schedule, so this seed has not been tried.
    std::uint64_t failures = 0;
    for (const Schedule& banned : book_.schedules) {
      if (banned.kind == ScheduleKind::kProgram) failures += banned.hits;
    }
    world.state.steered = true;
    world.state.chaos.Start(Chaos::Span::kStartUp, failures);
  }
}

void Learner::NoteModule(const Module& module) {
  if (module.id() == book_.program.id) return;
  modules_.try_emplace(module.id(), ModuleRecord{module.id(), module.path(), module.build_id()});
}

void Learner::NoteFailure(ThreadId thread) {
  const auto threads = world_.state.threads.touched();
  const auto failed = std::ranges::find(threads, thread, &Thread::id);
  if (failed != threads.end() && failed->cursor.following == Cursor::Following::kRequest) {
    failed_paths_.insert(failed->cursor.node);
  }
}

bool Learner::Failed(ScheduleId schedule) const {
  const PathTrie& trie = world_.state.matcher.trie();
  const std::uint32_t end = failed_paths_.empty() ? 0 : std::min(trie.size(), kMaxEdges);
  for (std::uint32_t i = 0; i < end; ++i) {
    if (trie[i].edge.schedule == schedule && failed_paths_.contains(trie[i].edge.from)) return true;
  }
  return false;
}

Book Learner::Collect(std::uint32_t first_edge, bool finished) const {
  const State& state = world_.state;
  const Matcher& matcher = state.matcher;
  Book book;
  book.program = book_.program;
  for (const auto& [id, module] : modules_) book.modules.push_back(module);
  book.sites.assign(new_sites_.begin(), new_sites_.end());
  const bool serving = matcher.serving();
  if (!serving && !finished) return book;
  const std::uint32_t end = std::min(matcher.trie().size(), kMaxEdges);
  for (std::uint32_t i = first_edge; i < end; ++i) {
    const bool of_start_up = serving && i >= loaded_edges_ && i < matcher.first_request_edge();
    if (!of_start_up) book.edges.push_back(matcher.trie()[i].edge);
  }
  for (const RequestSchedule& schedule : matcher.schedules()) {
    if (schedule.hits == 0) continue;
    book.schedules.push_back({schedule.id,
                              ScheduleKind::kRequest,
                              Failed(schedule.id) ? Standing::kBanned : Standing::kLearned,
                              schedule.hits,
                              schedule.precondition,
                              {},
                              {}});
  }
  if (!serving) {
    Schedule schedule{{},
                      ScheduleKind::kProgram,
                      Standing::kLearned,
                      1,
                      {},
                      {state.departures.begin(), state.departures.end()},
                      {}};
    schedule.id = ProgramScheduleId(schedule.departures);
    for (const KnownSite& known : sites_) {
      if (known.role == SiteRole::kAccess) schedule.accesses.push_back(known.site);
    }
    book.schedules.push_back(std::move(schedule));
  }
  return book;
}

Book Learner::Everything() const {
  Book book = Collect(0, true);
  book.sites.insert(book.sites.end(), book_.sites.begin(), book_.sites.end());
  return book;
}

std::optional<Book> Learner::TakeDelta(Ending ending, bool with_hits) {
  const Matcher& matcher = world_.state.matcher;
  const bool finished = ending != Ending::kStillRunning;
  const std::uint32_t edges = matcher.trie().size();
  const bool has_paths = finished || matcher.serving();
  if (!finished && !(with_hits && has_paths) && (!has_paths || edges == saved_edges_) &&
      new_sites_.size() == saved_sites_) {
    return std::nullopt;
  }
  Book delta = Collect(saved_edges_, finished);
  if (has_paths) saved_edges_ = edges;
  saved_sites_ = new_sites_.size();
  for (Schedule& schedule : delta.schedules) {
    schedule.hits -= std::exchange(saved_hits_[schedule.id], schedule.hits);
    if (schedule.kind == ScheduleKind::kProgram && ending == Ending::kFailed) {
      schedule.standing = Standing::kBanned;
    }
  }
  // The first part of a stored order is no schedule of its own.
  std::erase_if(delta.schedules, [this](const Schedule& schedule) {
    return schedule.kind == ScheduleKind::kProgram && !world_.state.order.completed();
  });
  return delta;
}

Miss Learner::ProgramMiss() const {
  if (followed_) {
    return world_.state.order.completed() ? world_.state.matcher.program_miss() : Miss::kLeftOrder;
  }
  const auto known = std::ranges::find(book_.schedules, kDefaultProgramSchedule, &Schedule::id);
  if (known == book_.schedules.end()) return Miss::kNewPath;
  return known->standing == Standing::kBanned ? Miss::kBanned : Miss::kNotApproved;
}

Stats Learner::stats() const {
  const State& state = world_.state;
  const ReuseCounts counts = state.matcher.counts();
  Stats stats;
  if (state.matcher.serving()) {
    stats.requests = counts.requests;
    stats.requests_reused = counts.requests_reused;
    stats.requests_predicted = counts.requests_predicted;
    stats.windows = counts.windows;
    stats.windows_reused = counts.windows - counts.windows_missed;
    stats.window_orders = counts.window_orders;
    stats.schedules = state.matcher.schedules().size();
    stats.misses = counts.misses;
  } else {
    const auto miss = static_cast<std::size_t>(ProgramMiss()) % kMissNames.size();
    stats.requests = stats.windows = stats.window_orders = 1;
    stats.requests_reused = stats.requests_predicted = stats.windows_reused = miss == 0 ? 1 : 0;
    stats.misses[miss] = 1 - stats.requests_reused;
    stats.schedules = std::ranges::count(book_.schedules, ScheduleKind::kProgram, &Schedule::kind);
    if (stats.schedules == 0 && !options_.frozen) stats.schedules = 1;
  }
  stats.sync_operations = state.sync_operations;
  stats.guard_waits = state.guards.waits;
  stats.guards_gave_way = state.guards.gave_way;
  stats.preemptions = state.preemptions + state.forced_stops;
  stats.threads = state.last_thread_id;
  stats.points = state.points;
  stats.real_time = state.real_time ? 1 : 0;
  stats.lanes = std::max(state.lanes, 1U);
  stats.long_steps = state.long_steps;
  stats.admissions = state.admissions;
  stats.order = state.order_digest;
  return stats;
}

}  // namespace samerun
