// The schedule store: one SQLite file of books, shared safely between processes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "schedstore/format/book.h"

namespace samerun {

class AtomicFile;
class Database;

// $XDG_STATE_HOME/samerun, or ~/.local/state/samerun. It need not exist.
std::string DefaultStoreFolder();

// A file per program in the default folder, which this creates.
std::string DefaultStorePath(const std::string& program_path);

// The program schedule that a run follows, or null: the last approved one in `book.schedules`,
// or else the last learned one.
const Schedule* ChooseProgramSchedule(const Book& book, bool approved_only);

// The build id, in hex, that the file at a path has now. Empty if there is no such file.
using BuildIdOf = std::function<std::string(const std::string& path)>;

enum class BookId : std::uint64_t {};

inline constexpr std::size_t kMaxBooks = 32;

// Every method is one transaction. A failure throws UserError and leaves the file as it was. Only
// the constructor opens anything, so a store stays usable after its process gives up privileges.
// A writer should ignore SIGXFSZ.
class Store {
 public:
  enum class Access { kReadOnly, kReadWrite };

  // kReadWrite creates a missing file. kReadOnly changes no byte.
  Store(const std::string& path, Access access);
  Store(Store&&) noexcept;
  Store& operator=(Store&&) noexcept;
  ~Store();

  struct Loaded {
    Book book;
    std::string stale;  // Empty, or one line that says why stored schedules are ignored.
  };
  // The book of this build of `program` whose modules are all unchanged or absent, or an empty
  // one. Schedules come least preferred first; edges come sorted, not parents first.
  Loaded Load(const ModuleRecord& program, const BuildIdOf& build_id_of);

  // Adds `delta` to the book whose modules agree with it, or starts a book. Edges, sites and
  // modules are united. For a known schedule, hits are added, the precondition is replaced, and
  // the standing changes only to kBanned. A program schedule with no hits becomes the preferred
  // one. What exceeds a book's limits is dropped.
  void Merge(const Book& delta);

  // Like Merge, for whole books of another store: approvals carry over too.
  void Import(const std::vector<Book>& books);

  struct Entry {
    BookId id{};
    Book book;
  };
  // Least recently used first.
  std::vector<Entry> Books();

  // Applies to every book that has one of the schedules.
  void SetStanding(const std::vector<ScheduleId>& schedules, Standing standing);

  void DropGuards(const std::vector<Guard>& guards);

  struct Collected {
    std::size_t books = 0;
    std::size_t edges = 0;
  };
  // Drops the books of replaced builds and the edges that no root leads to, then compacts.
  Collected CollectGarbage(const BuildIdOf& build_id_of);
  void Compact();

  // One line for each fault in the file's structure or in a book. Empty if the store is sound.
  std::vector<std::string> Check();

 private:
  BookId BookFor(Database& db, const Book& delta) const;

  std::unique_ptr<AtomicFile> file_;
  std::optional<BookId> current_;  // Last loaded or merged into: deltas go here if they can.
  std::set<BookId> stale_;         // Rejected by Load: deltas never go there.
};

}  // namespace samerun
