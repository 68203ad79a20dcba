// SQL over an AtomicFile whose content is not trusted. Every failure is a UserError.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "schedstore/sqlite/vfs.h"

struct sqlite3_stmt;

namespace samerun {

class Database;

// The result of a query. Getters check a column's type and range. Integers and enums are kept as
// the 64 bits of an INTEGER, strings as TEXT and byte spans as BLOB.
class Rows {
 public:
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;
  ~Rows();

  // Moves to the next row, if there is one.
  bool Next();

  template <typename T = std::uint64_t>
  T Get(int column, T max = Widest<T>()) const {
    return static_cast<T>(Integer(column, static_cast<std::uint64_t>(max)));
  }
  std::string Text(int column) const;
  // Valid until Next.
  std::span<const std::byte> Blob(int column) const;

 private:
  friend class Database;

  template <typename... Args>
  Rows(Database& db, sqlite3_stmt* statement, const Args&... args)
      : db_(db), statement_(statement) {
    [[maybe_unused]] int index = 0;
    (Bind(++index, args), ...);
  }

  template <typename T>
  static constexpr T Widest() {
    if constexpr (std::is_enum_v<T>) {
      return T{std::numeric_limits<std::underlying_type_t<T>>::max()};
    } else {
      return std::numeric_limits<T>::max();
    }
  }

  template <typename T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
  void Bind(int index, T value) { BindInteger(index, static_cast<std::uint64_t>(value)); }
  void Bind(int index, std::string_view text);
  void Bind(int index, std::span<const std::byte> blob);
  void BindInteger(int index, std::uint64_t value);
  std::uint64_t Integer(int column, std::uint64_t max) const;
  [[noreturn]] void FailColumn(int column) const;

  Database& db_;
  sqlite3_stmt* statement_;
};

// A connection that is always inside a transaction. What was not committed is dropped with it, and
// it is of no further use after a failed write. If the file is shared, hold its lock throughout.
class Database {
 public:
  // Checks the file's format and tables. kWrite creates the tables in a blank file.
  Database(AtomicFile& file, Intent intent);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  // A reader's file may have no tables yet.
  bool blank() const { return blank_; }

  // Of the file's format. A writer always sees the latest.
  std::uint32_t version() const { return version_; }

  // `sql` is a literal: it is prepared once, and can have one result open at a time.
  template <typename... Args>
  Rows Query(const char* sql, const Args&... args) {
    return Rows(*this, Prepare(sql), args...);
  }
  // Returns the number of rows changed.
  template <typename... Args>
  int Run(const char* sql, const Args&... args) {
    Query(sql, args...).Next();
    return Changes();
  }
  // The one integer that `sql` selects.
  template <typename... Args>
  std::uint64_t Number(const char* sql, const Args&... args) {
    Rows rows = Query(sql, args...);
    if (!rows.Next()) FailDamaged("a row is missing");
    return rows.Get(0);
  }
  std::uint64_t LastInsertedId() const;

  void Commit(Survives survives);
  // Commits, with the file rewritten to have no free space.
  void CompactAndCommit();

  [[noreturn]] void FailDamaged(const std::string& reason) const {
    binding_.file.FailDamaged(reason);
  }

 private:
  friend class Rows;
  struct Closer {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  explicit Database(AtomicFile& file);
  void Harden();
  void CreateTables();
  void CheckTables();
  void Migrate();
  void Execute(const std::string& sql);
  sqlite3_stmt* Prepare(const char* sql);
  int Changes() const;
  void Check(int result);

  VfsBinding binding_;
  std::unique_ptr<sqlite3, Closer> connection_;
  std::map<const char*, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
  bool blank_ = false;
  std::uint32_t version_ = 0;
};

}  // namespace samerun
