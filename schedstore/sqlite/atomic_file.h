// The pages of a SQLite database, committed atomically with no second file.
//
// SQLite's own journals live beside the database. After a kill, the database alone is then
// unreadable, a reader must write to recover it, and a process that has given up its privileges
// cannot create the next journal. Here, pages past the committed end are written at once, and
// changes to committed pages wait in memory. Publish appends those as a redo record, applies them
// and cuts the record off again. docs/formats.md gives the record's layout.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "schedstore/sqlite/file_format.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {

inline constexpr std::size_t kDatabasePageSize = 4096;

enum class Intent { kRead, kWrite };

// What a commit must outlast.
enum class Survives { kKill, kPowerLoss };

class AtomicFile {
 public:
  // `flags` and `mode` are those of open(2). Anything but a regular file is refused.
  AtomicFile(std::string path, const FileFormat& format, int flags, unsigned mode = 0);

  const std::string& path() const { return path_; }
  const FileFormat& format() const { return format_; }

  // Shuts out writers, and for kWrite readers too; also those that use plain SQLite.
  class Lock {
   public:
    Lock(const AtomicFile& file, Intent intent);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    int fd_;
  };

  // Looks at the file anew and checks that it has our format, or is empty. An interrupted commit
  // is completed: in the file for kWrite, and only in memory for kRead.
  void Refresh(Intent intent);

  std::uint64_t size() const { return size_; }
  void Resize(std::uint64_t size) { size_ = size; }
  // `out` lies within one page. What the file lacks reads as zeros.
  void Read(std::uint64_t offset, std::span<std::byte> out) const;
  void Write(std::uint64_t offset, std::span<const std::byte, kDatabasePageSize> page);

  void Publish(Survives survives);
  // Takes back what was written since the last Publish. Refresh must come next.
  void Discard() noexcept;

  [[noreturn]] void FailDamaged(const std::string& reason) const;

 private:
  using Page = std::array<std::byte, kDatabasePageSize>;

  std::string Name() const;
  [[noreturn]] void FailWithErrno(const char* verb, int error) const;
  void ReadAt(std::uint64_t offset, std::span<std::byte> out) const;
  void WriteAt(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void Truncate(std::uint64_t size) const;
  void Sync(Survives survives) const;
  void LoadRedoRecord();
  std::uint64_t CheckHeader() const;
  void ApplyPending(Survives survives);

  std::string path_;
  const FileFormat& format_;
  UniqueFd fd_;
  bool writable_;
  std::uint64_t size_ = 0;            // Of the database, with unpublished changes.
  std::uint64_t committed_size_ = 0;  // Of the database, without them.
  std::uint64_t file_size_ = 0;       // Without them, but with what a killed writer left.
  std::uint64_t appended_end_ = 0;    // Of unpublished writes to the file. Zero if there are none.
  std::map<std::uint64_t, Page> pending_;  // By offset.
};

}  // namespace samerun
