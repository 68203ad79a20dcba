// A recording's container: named values, one log and whole files, in one SQLite file.
// docs/formats.md gives the tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace samerun {

// Use from one thread at a time, and ignore SIGXFSZ. A full disk or an I/O error throws UserError,
// as does every call after it. Whenever the writer stops, by error, destruction or SIGKILL, the
// file alone is readable up to the last Commit. Only the constructor opens anything.
class RecordingWriter {
 public:
  RecordingWriter(const std::string& path, bool overwrite);
  RecordingWriter(RecordingWriter&&) noexcept;
  RecordingWriter& operator=(RecordingWriter&&) noexcept;
  ~RecordingWriter();

  // Replaces any earlier value of `key`.
  void Set(std::string_view key, std::string_view value);
  void AppendLog(std::span<const std::byte> bytes);
  // Replaces any earlier file with this `id`.
  void AddFile(std::uint32_t id, const std::string& path, std::span<const std::byte> content);
  void Remove(std::string_view key);
  void RemoveFile(std::uint32_t id);
  // Drops most of the log before `offset`; the rest keeps its offsets. Later content reuses the
  // room. An empty log starts there.
  void DropLog(std::uint64_t offset);
  // How many bytes the log has taken in the file, dropped ones too.
  std::uint64_t stored_log_bytes() const;
  // Makes all of the above readable at once. It does not wait for the disk.
  void Commit();
  // Commits, marks the recording complete and waits for the disk.
  void Finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Trusts nothing in the file. The constructor checks its structure and totals; each chunk is
// checked when it is read. Any fault throws UserError. Use from one thread at a time.
class RecordingReader {
 public:
  // Waits some seconds for a writer to finish, unless the caller has had it pause.
  enum class Writer : std::uint8_t { kAwaited, kPaused };
  explicit RecordingReader(const std::string& path, Writer writer = Writer::kAwaited);
  RecordingReader(RecordingReader&&) noexcept;
  RecordingReader& operator=(RecordingReader&&) noexcept;
  ~RecordingReader();

  // False if the recording was cut before Finish.
  bool complete() const;

  std::vector<std::string> keys() const;
  std::optional<std::string> Get(std::string_view key) const;

  // The offsets at which what is left of the log starts and ends.
  std::uint64_t log_start() const;
  std::uint64_t log_size() const;
  // Fills `out` unless the log ends first. Returns the number of bytes read: 0 at the end.
  std::size_t ReadLog(std::uint64_t offset, std::span<std::byte> out);

  struct File {
    std::uint32_t id = 0;
    std::string path;
    std::uint64_t size = 0;
  };
  // Sorted by id.
  std::vector<File> files() const;
  // Hands `sink` the content in order, a piece at a time.
  using Sink = std::function<void(std::uint64_t offset, std::span<const std::byte>)>;
  void ReadFile(std::uint32_t id, const Sink& sink) const;

  // Checks every chunk's checksum now.
  void Verify() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace samerun
