// Carries schedules between a book and the world: in before a run, and out as it learns.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "enforce/patch/module.h"
#include "enforce/shared/world.h"
#include "schedstore/format/book.h"
#include "supervisor/report/stats.h"

namespace samerun {

class Learner {
 public:
  // Loads `book` into a world that has not started.
  Learner(World& world, Book book, const Matcher::Options& options);

  const Book& book() const { return book_; }
  // The sites to plant wherever their modules are mapped.
  const std::vector<KnownSite>& sites() const { return sites_; }

  const std::set<KnownSite>& new_sites() const { return new_sites_; }

  void NoteModule(const Module& module);
  // The store will have later runs plant it.
  void NoteSite(const KnownSite& site) { new_sites_.insert(site); }

  // Bans the schedule of the request that this thread is on, once that request has ended.
  void NoteFailure(ThreadId thread);

  enum class Ending { kStillRunning, kPassed, kFailed };
  // What was learned since the last call, for Store::Merge. Until the guest has ended, it may yet
  // turn out to be a server, so a program's paths are held back. Empty if there is only more of
  // the same, unless `with_hits`.
  std::optional<Book> TakeDelta(Ending ending, bool with_hits);
  // Every schedule that the run followed, and the paths that it knew.
  Book Everything() const;

  Stats stats() const;

 private:
  Book Collect(std::uint32_t first_edge, bool finished) const;
  Miss ProgramMiss() const;
  bool Failed(ScheduleId schedule) const;

  World& world_;
  Book book_;
  Matcher::Options options_;
  std::optional<Schedule> followed_;  // The program schedule.
  std::vector<KnownSite> sites_;
  std::set<KnownSite> new_sites_;
  std::map<ModuleId, ModuleRecord> modules_;
  std::set<NodeId> failed_paths_;
  std::uint32_t loaded_edges_ = 0;
  std::uint32_t saved_edges_ = 0;
  std::size_t saved_sites_ = 0;
  std::map<ScheduleId, std::uint64_t> saved_hits_;
};

}  // namespace samerun
