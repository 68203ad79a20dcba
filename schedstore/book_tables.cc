#include "schedstore/book_tables.h"

#include <algorithm>
#include <set>

#include "schedstore/book_codec.h"
#include "schedstore/book_limits.h"
#include "schedstore/support/bytes.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

// NOLINTBEGIN(bugprone-suspicious-missing-comma): each statement spans several literals.
constexpr std::string_view kTables[] = {
    "CREATE TABLE books(id INTEGER PRIMARY KEY, program INTEGER, path TEXT, build_id TEXT,"
    " used INTEGER)",
    "CREATE TABLE modules(book INTEGER REFERENCES books ON DELETE CASCADE, path TEXT, id INTEGER,"
    " build_id TEXT, PRIMARY KEY(book, path, id)) WITHOUT ROWID",
    "CREATE TABLE edges(book INTEGER REFERENCES books ON DELETE CASCADE, from_node INTEGER,"
    " module INTEGER, address INTEGER, operation INTEGER, to_node INTEGER, schedule INTEGER,"
    " PRIMARY KEY(book, from_node, module, address, operation)) WITHOUT ROWID",
    "CREATE TABLE sites(book INTEGER REFERENCES books ON DELETE CASCADE, module INTEGER,"
    " address INTEGER, role INTEGER, PRIMARY KEY(book, module, address, role)) WITHOUT ROWID",
    "CREATE TABLE lane_plans(book INTEGER PRIMARY KEY REFERENCES books ON DELETE CASCADE, plan "
    "BLOB)",
    "CREATE TABLE schedules(book INTEGER REFERENCES books ON DELETE CASCADE, id INTEGER,"
    " kind INTEGER, standing INTEGER, preference INTEGER, hits INTEGER, mask INTEGER,"
    " digest INTEGER, min_length INTEGER, max_length INTEGER, PRIMARY KEY(book, id)) WITHOUT ROWID",
    "CREATE TABLE departures(book INTEGER, schedule INTEGER, position INTEGER, from_thread INTEGER,"
    " to_thread INTEGER, steps INTEGER, step_key INTEGER, blocked INTEGER,"
    " PRIMARY KEY(book, schedule, position),"
    " FOREIGN KEY(book, schedule) REFERENCES schedules ON DELETE CASCADE) WITHOUT ROWID",
    "CREATE TABLE accesses(book INTEGER, schedule INTEGER, position INTEGER, module INTEGER,"
    " address INTEGER, PRIMARY KEY(book, schedule, position),"
    " FOREIGN KEY(book, schedule) REFERENCES schedules ON DELETE CASCADE) WITHOUT ROWID",
    "CREATE TABLE races(book INTEGER REFERENCES books ON DELETE CASCADE, module INTEGER,"
    " address INTEGER, other_module INTEGER, other_address INTEGER, variable TEXT,"
    " hand_off INTEGER, PRIMARY KEY(book, module, address, other_module, other_address))"
    " WITHOUT ROWID",
    "CREATE TABLE atomics(book INTEGER REFERENCES books ON DELETE CASCADE, module INTEGER,"
    " address INTEGER, PRIMARY KEY(book, module, address)) WITHOUT ROWID",
    "CREATE TABLE checked(book INTEGER REFERENCES books ON DELETE CASCADE, schedule INTEGER,"
    " PRIMARY KEY(book, schedule)) WITHOUT ROWID",
    "CREATE TABLE guards(book INTEGER REFERENCES books ON DELETE CASCADE, module INTEGER,"
    " address INTEGER, other_module INTEGER, other_address INTEGER,"
    " PRIMARY KEY(book, module, address, other_module, other_address)) WITHOUT ROWID",
};
constexpr AddedTable kAddedTables[] = {
    {2,
     "CREATE TABLE hazards(book INTEGER REFERENCES books ON DELETE CASCADE, id INTEGER,"
     " hazard BLOB, PRIMARY KEY(book, id)) WITHOUT ROWID"},
};
// NOLINTEND(bugprone-suspicious-missing-comma)

// Converts each row. More than `max` of them is damage.
template <typename Convert>
auto ReadList(Database& db, Rows rows, std::size_t max, Convert convert) {
  std::vector<decltype(convert(rows))> list;
  while (rows.Next()) {
    if (list.size() == max) db.FailDamaged("a table has more rows than the format allows");
    list.push_back(convert(rows));
  }
  return list;
}

// These take the first columns of a row.
Site SiteOf(const Rows& row) { return {row.Get<ModuleId>(0), row.Get(1)}; }
ModuleRecord ModuleOf(const Rows& row) { return {row.Get<ModuleId>(0), row.Text(1), row.Text(2)}; }

Schedule ReadSchedule(Database& db, BookId book, const Rows& row) {
  Schedule schedule;
  schedule.id = row.Get<ScheduleId>(0);
  schedule.kind = row.Get(1, kLastScheduleKind);
  schedule.standing = row.Get(2, kLastStanding);
  schedule.hits = row.Get(3);
  schedule.precondition = {row.Get<std::uint16_t>(4), row.Get<std::uint16_t>(5),
                           row.Get<std::uint32_t>(6), row.Get<std::uint32_t>(7)};
  schedule.departures = ReadList(
      db,
      db.Query("SELECT from_thread, to_thread, steps, step_key, blocked FROM departures"
               " WHERE book = ? AND schedule = ? ORDER BY position",
               book, schedule.id),
      kMaxDepartures, [](const Rows& departure) {
        return Departure{departure.Get<ThreadId>(0), departure.Get<ThreadId>(1), departure.Get(2),
                         departure.Get(3), departure.Get<std::uint32_t>(4)};
      });
  schedule.accesses =
      ReadList(db,
               db.Query("SELECT module, address FROM accesses WHERE book = ? AND schedule = ?"
                        " ORDER BY position",
                        book, schedule.id),
               kMaxAccesses, SiteOf);
  return schedule;
}

// Offers `insert` each element until the table, which `count_sql` measures, has `max` rows.
template <typename T, typename Insert>
void InsertUpTo(Database& db, const char* count_sql, BookId book, const std::vector<T>& list,
                std::size_t max, Insert insert) {
  if (list.empty()) return;
  std::uint64_t count = db.Number(count_sql, book);
  for (const T& element : list) {
    if (count >= max) break;
    count += insert(element);
  }
}

std::optional<LanePlan> ReadLanePlan(Database& db, BookId book) {
  Rows row = db.Query("SELECT plan FROM lane_plans WHERE book = ?", book);
  if (!row.Next()) return std::nullopt;
  return DecodeLanePlan(AsText(row.Blob(0)));
}

void MergeLanePlan(Database& db, BookId book, const LanePlan& plan) {
  const std::optional<LanePlan> stored = ReadLanePlan(db, book);
  // Other costs would give another order.
  if (stored && (!plan.checked ||
                 (stored->checked && std::ranges::includes(stored->ordered, plan.ordered)))) {
    return;
  }
  const std::string bytes = EncodeLanePlan(plan);
  db.Run("INSERT OR REPLACE INTO lane_plans VALUES(?, ?)", book, AsBytes(bytes));
}

std::set<ScheduleId> StoredSchedules(Database& db, BookId book) {
  const auto ids = ReadList(db, db.Query("SELECT id FROM schedules WHERE book = ?", book),
                            kMaxSchedules, [](const Rows& row) { return row.Get<ScheduleId>(0); });
  return {ids.begin(), ids.end()};
}

void MergeEdges(Database& db, BookId book, const std::vector<Edge>& edges) {
  const std::set<ScheduleId> stored = StoredSchedules(db, book);
  InsertUpTo(db, "SELECT count(*) FROM edges WHERE book = ?", book, edges, kMaxEdges,
             [&](const Edge& edge) {
               const bool schedule_was_refused = edge.schedule != ScheduleId::kNone &&
                                                 stored.size() == kMaxSchedules &&
                                                 !stored.contains(edge.schedule);
               if (schedule_was_refused) return 0;
               return db.Run("INSERT OR IGNORE INTO edges VALUES(?, ?, ?, ?, ?, ?, ?)", book,
                             edge.from, edge.step.site.module, edge.step.site.offset,
                             edge.step.operation, edge.to, edge.schedule);
             });
}

// Drops the least preferred learned program schedule, or else the least used learned request one.
bool EvictSchedule(Database& db, BookId book) {
  ScheduleId victim{};
  {
    Rows rows = db.Query(
        "SELECT id FROM schedules WHERE book = ?1 AND standing = ?2"
        " ORDER BY kind = ?3 DESC, CASE kind WHEN ?3 THEN preference ELSE hits END LIMIT 1",
        book, Standing::kLearned, ScheduleKind::kProgram);
    if (!rows.Next()) return false;
    victim = rows.Get<ScheduleId>(0);
  }
  db.Run("DELETE FROM schedules WHERE book = ? AND id = ?", book, victim);
  db.Run("DELETE FROM edges WHERE book = ? AND schedule = ?", book, victim);
  return true;
}

// The new schedule is the least preferred. False if it does not fit.
bool InsertSchedule(Database& db, BookId book, const Schedule& schedule) {
  if (schedule.departures.size() > kMaxDepartures || schedule.accesses.size() > kMaxAccesses) {
    return false;
  }
  if (db.Number("SELECT count(*) FROM schedules WHERE book = ?", book) >= kMaxSchedules) {
    const bool may_displace =
        schedule.kind == ScheduleKind::kProgram || schedule.standing != Standing::kLearned;
    if (!may_displace || !EvictSchedule(db, book)) return false;
  }
  db.Run("INSERT INTO schedules VALUES(?, ?, ?, ?, 0, 0, 0, 0, 0, 0)", book, schedule.id,
         schedule.kind, schedule.standing);
  std::size_t position = 0;
  for (const Departure& departure : schedule.departures) {
    db.Run("INSERT INTO departures VALUES(?, ?, ?, ?, ?, ?, ?, ?)", book, schedule.id, position++,
           departure.from, departure.to, departure.steps, departure.step_key, departure.blocked);
  }
  position = 0;
  for (const Site& site : schedule.accesses) {
    db.Run("INSERT INTO accesses VALUES(?, ?, ?, ?, ?)", book, schedule.id, position++, site.module,
           site.offset);
  }
  return true;
}

void UpdateSchedule(Database& db, BookId book, const Schedule& schedule, MergeSource source) {
  const std::uint64_t stored_hits =
      db.Number("SELECT hits FROM schedules WHERE book = ? AND id = ?", book, schedule.id);
  const std::uint64_t hits = stored_hits + std::min(schedule.hits, UINT64_MAX - stored_hits);
  // A ban outranks an approval, which outranks neither.
  static_assert(Standing::kLearned < Standing::kApproved &&
                Standing::kApproved < Standing::kBanned);
  const bool standing_counts =
      source == MergeSource::kStore || schedule.standing == Standing::kBanned;
  const Precondition& test = schedule.precondition;
  db.Run(
      "UPDATE schedules SET hits = ?, standing = max(standing, ?), mask = ?, digest = ?,"
      " min_length = ?, max_length = ? WHERE book = ? AND id = ?",
      hits, standing_counts ? schedule.standing : Standing::kLearned, test.mask, test.digest,
      test.min_length, test.max_length, book, schedule.id);
}

void MergeSchedules(Database& db, BookId book, const std::vector<Schedule>& schedules,
                    MergeSource source) {
  bool follows_a_program_schedule = false;
  for (const Schedule& schedule : schedules) {
    const bool is_new = db.Number("SELECT count(*) FROM schedules WHERE book = ? AND id = ?", book,
                                  schedule.id) == 0;
    if (is_new && !InsertSchedule(db, book, schedule)) continue;
    UpdateSchedule(db, book, schedule, source);

    // The default rule's order, merely seen in a run, never displaces one that was chosen.
    const bool is_program = schedule.kind == ScheduleKind::kProgram;
    const bool chosen =
        is_program &&
        (schedule.hits == 0 || (source == MergeSource::kStore && follows_a_program_schedule));
    if (chosen || (is_new && !(is_program && schedule.departures.empty()))) {
      db.Run(
          "UPDATE schedules SET preference = (SELECT max(preference) + 1 FROM schedules"
          " WHERE book = ?1) WHERE book = ?1 AND id = ?2",
          book, schedule.id);
    }
    follows_a_program_schedule |= is_program;
  }
}

void ReadFindings(Database& db, BookId id, Book& book) {
  book.races = ReadList(
      db,
      db.Query("SELECT module, address, other_module, other_address, variable,"
               " hand_off FROM races WHERE book = ?",
               id),
      kMaxRaces, [](const Rows& row) {
        return KnownRace{
            SiteOf(row), {row.Get<ModuleId>(2), row.Get(3)}, row.Text(4), row.Get<bool>(5)};
      });
  book.atomics = ReadList(db, db.Query("SELECT module, address FROM atomics WHERE book = ?", id),
                          kMaxKnownSites, SiteOf);
  book.checked = ReadList(db, db.Query("SELECT schedule FROM checked WHERE book = ?", id),
                          kMaxChecked, [](const Rows& row) { return row.Get<ScheduleId>(0); });
  book.guards = ReadList(
      db,
      db.Query("SELECT module, address, other_module, other_address FROM guards WHERE book = ?",
               id),
      kMaxGuards, [](const Rows& row) {
        return Guard{SiteOf(row), {row.Get<ModuleId>(2), row.Get(3)}};
      });
  if (db.version() < 2) return;
  book.hazards =
      ReadList(db, db.Query("SELECT hazard FROM hazards WHERE book = ?", id), kMaxHazards,
               [](const Rows& row) { return DecodeHazard(AsText(row.Blob(0))); });
}

// Names can differ from one recording to the next.
std::uint64_t IdOf(const Hazard& hazard) {
  std::uint64_t id = hazard.kind;
  for (const std::vector<Site>* sites : {&hazard.sites, &hazard.locks}) {
    for (const Site& site : *sites) id = Mix(id, KeyOf({site}));
  }
  return id;
}

void MergeFindings(Database& db, BookId book, const Book& delta) {
  InsertUpTo(db, "SELECT count(*) FROM hazards WHERE book = ?", book, delta.hazards, kMaxHazards,
             [&](const Hazard& hazard) {
               const std::string bytes = EncodeHazard(hazard);
               return db.Run("INSERT OR IGNORE INTO hazards VALUES(?, ?, ?)", book, IdOf(hazard),
                             AsBytes(bytes));
             });
  InsertUpTo(db, "SELECT count(*) FROM races WHERE book = ?", book, delta.races, kMaxRaces,
             [&](const KnownRace& race) {
               return db.Run("INSERT OR IGNORE INTO races VALUES(?, ?, ?, ?, ?, ?, ?)", book,
                             race.first.module, race.first.offset, race.second.module,
                             race.second.offset, race.variable, race.hand_off);
             });
  InsertUpTo(db, "SELECT count(*) FROM atomics WHERE book = ?", book, delta.atomics, kMaxKnownSites,
             [&](const Site& site) {
               return db.Run("INSERT OR IGNORE INTO atomics VALUES(?, ?, ?)", book, site.module,
                             site.offset);
             });
  InsertUpTo(db, "SELECT count(*) FROM checked WHERE book = ?", book, delta.checked, kMaxChecked,
             [&](ScheduleId schedule) {
               return db.Run("INSERT OR IGNORE INTO checked VALUES(?, ?)", book, schedule);
             });
  InsertUpTo(db, "SELECT count(*) FROM guards WHERE book = ?", book, delta.guards, kMaxGuards,
             [&](const Guard& guard) {
               return db.Run("INSERT OR IGNORE INTO guards VALUES(?, ?, ?, ?, ?)", book,
                             guard.first.module, guard.first.offset, guard.second.module,
                             guard.second.offset);
             });
}

}  // namespace

constexpr FileFormat kStoreFormat{
    .noun = "store",
    .application_id = kStoreApplicationId,
    .version = 2,
    .tables = kTables,
    .added_tables = kAddedTables,
    .damage_remedy =
        "restore it from a copy, or delete it so that its schedules are learned again"};

std::vector<Store::Entry> ReadBookHeads(Database& db) {
  if (db.blank()) return {};
  // The inner limit keeps a damaged table from being sorted whole.
  Rows books = db.Query(
      "SELECT program, path, build_id, id FROM (SELECT * FROM books LIMIT ?) ORDER BY used, id",
      kMaxBooks + 1);
  std::vector<Store::Entry> heads;
  while (books.Next()) {
    if (heads.size() == kMaxBooks) db.FailDamaged("it has more books than the format allows");
    Store::Entry& head = heads.emplace_back();
    head.id = books.Get<BookId>(3);
    head.book.program = ModuleOf(books);
    head.book.modules =
        ReadList(db, db.Query("SELECT id, path, build_id FROM modules WHERE book = ?", head.id),
                 kMaxModules, ModuleOf);
  }
  return heads;
}

void ReadBook(Database& db, Store::Entry& entry) {
  const BookId id = entry.id;
  entry.book.lane_plan = ReadLanePlan(db, id);
  entry.book.edges =
      ReadList(db,
               db.Query("SELECT module, address, operation, from_node, to_node, schedule FROM edges"
                        " WHERE book = ?",
                        id),
               kMaxEdges, [](const Rows& row) {
                 return Edge{row.Get<NodeId>(3), row.Get<NodeId>(4),
                             Step{SiteOf(row), row.Get(2, kLastOperation)}, row.Get<ScheduleId>(5)};
               });
  entry.book.schedules = ReadList(
      db,
      db.Query("SELECT id, kind, standing, hits, mask, digest, min_length, max_length"
               " FROM (SELECT * FROM schedules WHERE book = ? LIMIT ?) ORDER BY preference, id",
               id, kMaxSchedules + 1),
      kMaxSchedules, [&](const Rows& row) { return ReadSchedule(db, id, row); });
  entry.book.sites =
      ReadList(db, db.Query("SELECT module, address, role FROM sites WHERE book = ?", id),
               kMaxKnownSites, [](const Rows& row) {
                 return KnownSite{SiteOf(row), row.Get(2, kLastSiteRole)};
               });
  ReadFindings(db, id, entry.book);
}

BookId StartBook(Database& db, const ModuleRecord& program) {
  const bool has_room =
      db.Number("SELECT count(*) FROM books") < kMaxBooks ||
      db.Run(
          "DELETE FROM books WHERE id = (SELECT id FROM books WHERE id NOT IN"
          " (SELECT book FROM schedules WHERE standing = ?) ORDER BY used LIMIT 1)",
          Standing::kApproved) > 0;
  if (!has_room) {
    throw UserError(Cause{"the store is full: it has approved schedules for " +
                          std::to_string(kMaxBooks) + " builds"},
                    Remedy{"run `samerun store gc` on it, or use another store"});
  }
  db.Run("INSERT INTO books VALUES(NULL, ?, ?, ?, 0)", program.id, program.path, program.build_id);
  return BookId{db.LastInsertedId()};
}

void DropBook(Database& db, BookId book) { db.Run("DELETE FROM books WHERE id = ?", book); }

void MergeIntoBook(Database& db, BookId book, const Book& delta, MergeSource source) {
  db.Run("UPDATE books SET path = ?, used = (SELECT max(used) + 1 FROM books) WHERE id = ?",
         delta.program.path, book);
  InsertUpTo(db, "SELECT count(*) FROM modules WHERE book = ?", book, delta.modules, kMaxModules,
             [&](const ModuleRecord& module) {
               return db.Run("INSERT OR IGNORE INTO modules VALUES(?, ?, ?, ?)", book, module.path,
                             module.id, module.build_id);
             });
  InsertUpTo(db, "SELECT count(*) FROM sites WHERE book = ?", book, delta.sites, kMaxKnownSites,
             [&](const KnownSite& known) {
               return db.Run("INSERT OR IGNORE INTO sites VALUES(?, ?, ?, ?)", book,
                             known.site.module, known.site.offset, known.role);
             });
  if (delta.lane_plan) MergeLanePlan(db, book, *delta.lane_plan);
  MergeSchedules(db, book, delta.schedules, source);
  MergeEdges(db, book, delta.edges);
  MergeFindings(db, book, delta);
}

void DropGuard(Database& db, const Guard& guard) {
  db.Run(
      "DELETE FROM guards WHERE module = ? AND address = ? AND other_module = ? AND other_address "
      "= ?",
      guard.first.module, guard.first.offset, guard.second.module, guard.second.offset);
}

void ReplaceEdges(Database& db, BookId book, const std::vector<Edge>& edges) {
  db.Run("DELETE FROM edges WHERE book = ?", book);
  MergeEdges(db, book, edges);
}

}  // namespace samerun
