#include "schedstore/store.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "schedstore/book_paths.h"
#include "schedstore/book_tables.h"
#include "schedstore/sqlite/database.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

// A connection lasts for one transaction, so nothing that it cached can be out of date.
struct Transaction {
  Transaction(AtomicFile& file, Intent intent) : lock(file, intent), db(file, intent) {}
  AtomicFile::Lock lock;
  Database db;
};

// A guest may have mapped several builds from one path.
using BuildsByPath = std::map<std::string, std::set<std::string>>;

BuildsByPath BuildsOf(const Book& book) {
  BuildsByPath builds;
  for (const ModuleRecord& module : book.modules) builds[module.path].insert(module.build_id);
  return builds;
}

// A path of `builds` where there is another build now.
std::optional<std::string> FindReplaced(const BuildsByPath& builds, const BuildIdOf& build_id_of) {
  for (const auto& [path, recorded] : builds) {
    const std::string now = build_id_of(path);
    if (!now.empty() && !recorded.contains(now)) return path;
  }
  return std::nullopt;
}

bool Conflict(const BuildsByPath& ours, const BuildsByPath& theirs) {
  return std::ranges::any_of(ours, [&](const auto& entry) {
    const auto other = theirs.find(entry.first);
    return other != theirs.end() &&
           std::ranges::find_first_of(entry.second, other->second) == entry.second.end();
  });
}

}  // namespace

const Schedule* ChooseProgramSchedule(const Book& book, bool approved_only) {
  const Schedule* approved = nullptr;
  const Schedule* learned = nullptr;
  for (const Schedule& schedule : book.schedules) {
    if (schedule.kind != ScheduleKind::kProgram) continue;
    if (schedule.standing == Standing::kApproved) approved = &schedule;
    if (schedule.standing == Standing::kLearned) learned = &schedule;
  }
  return approved != nullptr || approved_only ? approved : learned;
}

Store::Store(const std::string& path, Access access)
    : file_(std::make_unique<AtomicFile>(
          path, kStoreFormat, access == Access::kReadOnly ? O_RDONLY : O_RDWR | O_CREAT, 0666)) {
  {
    const AtomicFile::Lock lock(*file_, Intent::kRead);
    file_->Refresh(Intent::kRead);
  }
  // Writing the header reports a full disk now. The tables come with the first change.
  if (access == Access::kReadWrite && file_->size() == 0) Transaction(*file_, Intent::kWrite);
}

Store::Store(Store&&) noexcept = default;
Store& Store::operator=(Store&&) noexcept = default;
Store::~Store() = default;

Store::Loaded Store::Load(const ModuleRecord& program, const BuildIdOf& build_id_of) {
  Transaction transaction(*file_, Intent::kRead);
  current_.reset();
  stale_.clear();
  Entry* match = nullptr;
  std::optional<std::string> replaced;
  std::vector<Entry> heads = ReadBookHeads(transaction.db);
  for (Entry& head : heads) {
    if (head.book.program.id != program.id) {
      if (head.book.program.path == program.path) replaced = program.path;
    } else if (auto path = FindReplaced(BuildsOf(head.book), build_id_of)) {
      replaced = std::move(path);
      stale_.insert(head.id);
    } else {
      match = &head;
    }
  }

  Loaded loaded;
  if (match != nullptr) {
    ReadBook(transaction.db, *match);
    current_ = match->id;
    loaded.book = std::move(match->book);
  } else if (replaced) {
    loaded.stale = Printable(fmt::format(
        "the schedules in {} are stale: they are for another build of {} and are ignored",
        file_->path(), *replaced));
  }
  loaded.book.program = program;
  return loaded;
}

BookId Store::BookFor(Database& db, const Book& delta) const {
  const BuildsByPath builds = BuildsOf(delta);
  std::optional<BookId> match;
  for (const Entry& head : ReadBookHeads(db)) {
    if (head.book.program.id != delta.program.id || stale_.contains(head.id)) continue;
    if (Conflict(builds, BuildsOf(head.book))) continue;
    match = head.id;
    if (match == current_) break;
  }
  return match ? *match : StartBook(db, delta.program);
}

void Store::Merge(const Book& delta) {
  Transaction transaction(*file_, Intent::kWrite);
  const BookId book = BookFor(transaction.db, delta);
  MergeIntoBook(transaction.db, book, delta, MergeSource::kRun);
  transaction.db.Commit(Survives::kPowerLoss);
  current_ = book;
  stale_.erase(book);  // A new book can get the id of one that was dropped.
}

void Store::Import(const std::vector<Book>& books) {
  Transaction transaction(*file_, Intent::kWrite);
  for (Book book : books) {
    book.edges = ReachableEdges(book.edges);  // Parents first, in case not all of them fit.
    MergeIntoBook(transaction.db, BookFor(transaction.db, book), book, MergeSource::kStore);
  }
  transaction.db.Commit(Survives::kPowerLoss);
}

std::vector<Store::Entry> Store::Books() {
  Transaction transaction(*file_, Intent::kRead);
  std::vector<Entry> entries = ReadBookHeads(transaction.db);
  for (Entry& entry : entries) ReadBook(transaction.db, entry);
  return entries;
}

void Store::SetStanding(const std::vector<ScheduleId>& schedules, Standing standing) {
  Transaction transaction(*file_, Intent::kWrite);
  for (const ScheduleId id : schedules) {
    transaction.db.Run("UPDATE schedules SET standing = ? WHERE id = ?", standing, id);
  }
  transaction.db.Commit(Survives::kPowerLoss);
}

void Store::DropGuards(const std::vector<Guard>& guards) {
  Transaction transaction(*file_, Intent::kWrite);
  for (const Guard& guard : guards) DropGuard(transaction.db, guard);
  transaction.db.Commit(Survives::kPowerLoss);
}

Store::Collected Store::CollectGarbage(const BuildIdOf& build_id_of) {
  Transaction transaction(*file_, Intent::kWrite);
  Collected collected;
  for (Entry& entry : ReadBookHeads(transaction.db)) {
    BuildsByPath builds = BuildsOf(entry.book);
    builds[entry.book.program.path].insert(entry.book.program.build_id);
    if (FindReplaced(builds, build_id_of)) {
      DropBook(transaction.db, entry.id);
      ++collected.books;
      continue;
    }
    ReadBook(transaction.db, entry);
    const std::vector<Edge> reachable = ReachableEdges(entry.book.edges);
    if (reachable.size() == entry.book.edges.size()) continue;
    ReplaceEdges(transaction.db, entry.id, reachable);
    collected.edges += entry.book.edges.size() - reachable.size();
  }
  transaction.db.CompactAndCommit();
  return collected;
}

void Store::Compact() { Transaction(*file_, Intent::kWrite).db.CompactAndCommit(); }

std::vector<std::string> Store::Check() {
  std::vector<std::string> faults;
  try {
    Transaction transaction(*file_, Intent::kRead);
    Database& db = transaction.db;
    for (Rows rows = db.Query("PRAGMA integrity_check(10)"); rows.Next();) {
      if (rows.Text(0) != "ok") faults.push_back(Printable(rows.Text(0)));
    }
    if (db.Query("PRAGMA foreign_key_check").Next()) {
      faults.emplace_back("some rows belong to a book or schedule that is missing");
    }
    for (Entry& entry : ReadBookHeads(db)) {
      ReadBook(db, entry);
      for (const std::string& fault : FindInconsistencies(entry.book)) {
        faults.push_back(Printable(entry.book.program.path) + ": " + fault);
      }
    }
  } catch (const UserError& error) {
    faults.push_back(Printable(error.what()));
  }
  return faults;
}

}  // namespace samerun
