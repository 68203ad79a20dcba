#include <fcntl.h>
#include <fmt/core.h>
#include <zstd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "schedstore/recording.h"
#include "schedstore/recording_tables.h"
#include "schedstore/sqlite/database.h"
#include "schedstore/support/bytes.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

struct Chunk {
  std::uint64_t id;
  std::uint64_t start;
  std::size_t size;
};

struct Stream {
  StreamRow row;
  std::vector<Chunk> chunks;  // In order, with no gaps.

  std::uint64_t start() const {
    return row.kind == StreamKind::kLog ? std::strtoull(row.name.c_str(), nullptr, 10) : 0;
  }
  std::uint64_t chunked_size() const {
    return chunks.empty() ? start() : chunks.back().start + chunks.back().size;
  }
  std::string Describe() const {
    if (row.kind == StreamKind::kLog) return "the log";
    return (row.kind == StreamKind::kFile ? "the file " : "the value ") + Printable(row.name);
  }
};

// `record` returns with the guest's first process, and others may still be running.
AtomicFile& Finished(AtomicFile& file) {
  try {
    const AtomicFile::Lock lock(file, Intent::kRead);
  } catch (const UserError&) {
    throw UserError(Cause{"the recording " + file.path() + " is still being written"},
                    Remedy{"wait until all of the guest's processes have ended, or take a copy "
                           "with `samerun save PID`"});
  }
  return file;
}

}  // namespace

class RecordingReader::Impl {
 public:
  Impl(const std::string& path, Writer writer)
      : file_(path, kRecordingFormat, O_RDONLY),
        db_(writer == Writer::kPaused ? file_ : Finished(file_), Intent::kRead) {
    if (db_.blank()) {
      throw UserError(Cause{"the recording " + path + " is empty or truncated"},
                      Remedy{std::string(kRecordingFormat.damage_remedy)});
    }
    CheckSummary(ReadStreams());
    ReadChunkList();
  }

  // Hands `use` the compressed data, which has passed its checksum.
  template <typename Use>
  void WithChunk(const Stream& stream, const Chunk& chunk, Use use) {
    Rows rows = db_.Query("SELECT checksum, data FROM chunks WHERE id = ?", chunk.id);
    if (!rows.Next()) FailChunk(stream, chunk.start, "is missing");
    const std::span<const std::byte> data = rows.Blob(1);
    if (rows.Get(0) != ChunkChecksum(stream.row.id, chunk.start, chunk.size, data)) {
      FailChunk(stream, chunk.start, "fails its checksum");
    }
    use(data);
  }

  void Decompress(const Stream& stream, const Chunk& chunk, std::vector<std::byte>& out) {
    if (!decompressor_) throw std::bad_alloc();
    out.resize(chunk.size);
    WithChunk(stream, chunk, [&](std::span<const std::byte> data) {
      if (ZSTD_decompressDCtx(decompressor_.get(), out.data(), out.size(), data.data(),
                              data.size()) != chunk.size) {
        FailChunk(stream, chunk.start, "does not decompress");
      }
    });
  }

  void ReadWhole(const Stream& stream, const Sink& sink) {
    std::vector<std::byte> bytes;
    for (const Chunk& chunk : stream.chunks) {
      Decompress(stream, chunk, bytes);
      sink(chunk.start, bytes);
    }
  }

  // The log from `offset`, which lies within it, to the end of that chunk.
  std::span<const std::byte> LogAt(std::uint64_t offset) {
    if (offset < log->start()) Fail("the beginning of the log is missing");
    const Chunk& chunk =
        *std::prev(std::ranges::upper_bound(log->chunks, offset, {}, &Chunk::start));
    if (cached_chunk_ != &chunk) {
      cached_chunk_ = nullptr;
      Decompress(*log, chunk, cached_bytes_);
      cached_chunk_ = &chunk;
    }
    return std::span(cached_bytes_).subspan(offset - chunk.start);
  }

  [[noreturn]] void Fail(const std::string& reason) const { file_.FailDamaged(reason); }

  bool complete = false;
  std::map<std::uint64_t, Stream> streams;
  const Stream* log = nullptr;
  std::map<std::string_view, const Stream*> values;
  std::map<std::uint32_t, const Stream*> files;

 private:
  // Returns the sum of their checksums.
  std::uint64_t ReadStreams() {
    std::uint64_t checksum = 0;
    for (Rows rows = db_.Query("SELECT id, kind, number, name, size FROM streams"); rows.Next();) {
      const auto [entry, is_new] = streams.try_emplace(rows.Get(0));
      Stream& stream = entry->second;
      stream.row = {entry->first, rows.Get(1, StreamKind::kFile), rows.Get<std::uint32_t>(2),
                    rows.Text(3), rows.Get(4)};
      if (streams.size() > kMaxStreams || stream.row.name.size() > kMaxStreamNameSize) {
        Fail("its list of contents exceeds the format's limits");
      }
      if (!is_new || !Register(stream)) Fail(stream.Describe() + " is listed twice");
      if (stream.row.kind == StreamKind::kValue && stream.row.size > kMaxValueSize) {
        Fail(stream.Describe() + " is too large");
      }
      checksum += StreamChecksum(stream.row);
    }
    if (log == nullptr) Fail("the log is missing");
    return checksum;
  }

  bool Register(const Stream& stream) {
    if (stream.row.kind == StreamKind::kLog) return std::exchange(log, &stream) == nullptr;
    if (stream.row.kind == StreamKind::kFile)
      return files.emplace(stream.row.number, &stream).second;
    return values.emplace(stream.row.name, &stream).second;
  }

  void CheckSummary(std::uint64_t streams_checksum) {
    Rows rows = db_.Query("SELECT complete, checksum FROM summary");
    if (!rows.Next()) Fail("its summary is missing");
    complete = rows.Get<bool>(0);
    if (rows.Get(1) != streams_checksum + (complete ? 1 : 0) || rows.Next()) {
      Fail("its list of contents fails its checksum");
    }
  }

  void ReadChunkList() {
    for (Rows rows = db_.Query("SELECT id, stream, start, size FROM chunks"); rows.Next();) {
      const auto owner = streams.find(rows.Get(1));
      if (owner == streams.end()) Fail("a chunk belongs to nothing");
      Stream& stream = owner->second;
      const Chunk chunk{rows.Get(0), rows.Get(2), rows.Get(3, kMaxChunkSize)};
      if (chunk.start != stream.chunked_size() || chunk.size == 0) {
        FailChunk(stream, stream.chunked_size(), "is missing or out of order");
      }
      stream.chunks.push_back(chunk);
    }
    for (const auto& [id, stream] : streams) {
      if (stream.chunked_size() == stream.row.size) continue;
      Fail(fmt::format("{} has {} bytes instead of {}", stream.Describe(), stream.chunked_size(),
                       stream.row.size));
    }
  }

  [[noreturn]] void FailChunk(const Stream& stream, std::uint64_t start, const char* fault) const {
    Fail(fmt::format("the chunk at byte {} of {} {}", start, stream.Describe(), fault));
  }

  AtomicFile file_;
  Database db_;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> decompressor_{ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx};
  const Chunk* cached_chunk_ = nullptr;
  std::vector<std::byte> cached_bytes_;
};

RecordingReader::RecordingReader(const std::string& path, Writer writer)
    : impl_(std::make_unique<Impl>(path, writer)) {}
RecordingReader::RecordingReader(RecordingReader&&) noexcept = default;
RecordingReader& RecordingReader::operator=(RecordingReader&&) noexcept = default;
RecordingReader::~RecordingReader() = default;

bool RecordingReader::complete() const { return impl_->complete; }

std::vector<std::string> RecordingReader::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, stream] : impl_->values) keys.emplace_back(key);
  return keys;
}

std::optional<std::string> RecordingReader::Get(std::string_view key) const {
  const auto found = impl_->values.find(key);
  if (found == impl_->values.end()) return std::nullopt;
  std::string value;
  impl_->ReadWhole(*found->second, [&](std::uint64_t, std::span<const std::byte> bytes) {
    value += AsText(bytes);
  });
  return value;
}

std::uint64_t RecordingReader::log_start() const { return impl_->log->start(); }

std::uint64_t RecordingReader::log_size() const { return impl_->log->row.size; }

std::size_t RecordingReader::ReadLog(std::uint64_t offset, std::span<std::byte> out) {
  std::size_t done = 0;
  while (done < out.size() && offset + done < log_size()) {
    const std::span<const std::byte> bytes = impl_->LogAt(offset + done);
    const std::size_t count = std::min(bytes.size(), out.size() - done);
    std::copy_n(bytes.data(), count, out.data() + done);
    done += count;
  }
  return done;
}

std::vector<RecordingReader::File> RecordingReader::files() const {
  std::vector<File> files;
  for (const auto& [id, stream] : impl_->files) {
    files.push_back({id, stream->row.name, stream->row.size});
  }
  return files;
}

void RecordingReader::ReadFile(std::uint32_t id, const Sink& sink) const {
  const auto found = impl_->files.find(id);
  if (found == impl_->files.end()) impl_->Fail(fmt::format("file {} is missing", id));
  impl_->ReadWhole(*found->second, sink);
}

void RecordingReader::Verify() const {
  for (const auto& [id, stream] : impl_->streams) {
    for (const Chunk& chunk : stream.chunks) impl_->WithChunk(stream, chunk, [](auto) {});
  }
}

}  // namespace samerun
