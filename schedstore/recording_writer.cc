#include <fcntl.h>
#include <zstd.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "schedstore/recording.h"
#include "schedstore/recording_tables.h"
#include "schedstore/sqlite/database.h"
#include "schedstore/support/bytes.h"

namespace samerun {
namespace {

constexpr int kLogLevel = 3;
constexpr int kBulkLevel = 1;

// Removes a regular file, and returns the name to create it under. A new file, unlike a truncated
// one, is closed to whoever had the old one open.
std::string RemoveOld(const std::string& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(path, error);
  if (error || !std::filesystem::is_regular_file(target, error)) return path;
  if (!std::filesystem::remove(target, error) && error) {
    throw UserError(Cause{"cannot replace " + path + ": " + error.message()},
                    Remedy{"choose another name"});
  }
  return std::filesystem::is_symlink(path, error) ? target.string() : path;
}

}  // namespace

class RecordingWriter::Impl {
 public:
  explicit Impl(const std::string& path)
      : file_(path, kRecordingFormat, O_RDWR | O_CREAT | O_EXCL, 0600) {
    try {
      lock_.emplace(file_, Intent::kWrite);
      db_.emplace(file_, Intent::kWrite);
      db_->Run("INSERT INTO summary VALUES(0, 0)");
      Insert(log_);
      Commit(/*complete=*/false);
    } catch (...) {
      unlink(path.c_str());
      throw;
    }
  }

  // After one failure the transaction is lost, and with it whatever later calls would build on.
  template <typename Action>
  void Guard(Action action) {
    if (failure_) std::rethrow_exception(failure_);
    try {
      action();
    } catch (...) {
      failure_ = std::current_exception();
      db_.reset();
      lock_.reset();
      throw;
    }
  }

  void Set(std::string_view key, std::string_view value) {
    if (value.size() > kMaxValueSize) FailLimit("a value is over 1 GiB");
    Replace(values_[std::string(key)], {.kind = StreamKind::kValue, .name = std::string(key)},
            AsBytes(value));
  }

  void AddFile(std::uint32_t id, const std::string& path, std::span<const std::byte> content) {
    Replace(files_[id], {.kind = StreamKind::kFile, .number = id, .name = path}, content);
  }

  void AppendLog(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto part = bytes.first(std::min(bytes.size(), kMaxChunkSize - log_tail_.size()));
      log_tail_.insert(log_tail_.end(), part.begin(), part.end());
      bytes = bytes.subspan(part.size());
      if (log_tail_.size() == kMaxChunkSize) FlushLog();
    }
  }

  void Remove(std::string_view key) {
    if (const auto value = values_.extract(std::string(key))) Delete(value.mapped());
  }

  void RemoveFile(std::uint32_t id) {
    if (const auto file = files_.extract(id)) Delete(file.mapped());
  }

  void DropLog(std::uint64_t offset) {
    FlushLog();
    if (offset == 0) return;
    for (; !log_chunks_.empty() && log_chunks_.front().end <= offset; log_chunks_.pop_front()) {
      db_->Run("DELETE FROM chunks WHERE id = ?", log_chunks_.front().id);
    }
    const bool empty = log_chunks_.empty();
    UpdateLog(empty ? std::max(offset, log_.size) : log_chunks_.front().start,
              std::max(offset, log_.size));
  }

  std::uint64_t stored_log_bytes() const { return stored_log_bytes_; }

  void Commit(bool complete) {
    FlushLog();
    complete_ |= complete;
    const std::uint64_t checksum = checksum_ + (complete_ ? 1 : 0);
    if (checksum == committed_checksum_) return;
    db_->Run("UPDATE summary SET complete = ?, checksum = ?", complete_, checksum);
    db_->Commit(complete_ ? Survives::kPowerLoss : Survives::kKill);
    committed_checksum_ = checksum;
    if (complete_) lock_.reset();
  }

 private:
  // A stream whose chunks have consecutive ids, so that it can be deleted without a scan.
  struct WholeStream {
    StreamRow row;
    std::uint64_t first_chunk = 0;
    std::uint64_t end_chunk = 0;
  };

  struct LogChunk {
    std::uint64_t id, start, end;
  };

  void Replace(WholeStream& stream, StreamRow row, std::span<const std::byte> content) {
    if (row.name.size() > kMaxStreamNameSize) FailLimit("a name is too long");
    if (values_.size() + files_.size() >= kMaxStreams) FailLimit("it has too many files");
    if (stream.row.id != 0) Delete(stream);
    stream.row = std::move(row);
    stream.row.size = content.size();
    Insert(stream.row);
    stream.first_chunk = next_chunk_;
    for (std::size_t start = 0; start < content.size(); start += kMaxChunkSize) {
      WriteChunk(stream.row.id, start,
                 content.subspan(start, std::min(kMaxChunkSize, content.size() - start)),
                 kBulkLevel);
    }
    stream.end_chunk = next_chunk_;
  }

  void Delete(const WholeStream& stream) {
    db_->Run("DELETE FROM chunks WHERE id >= ? AND id < ?", stream.first_chunk, stream.end_chunk);
    db_->Run("DELETE FROM streams WHERE id = ?", stream.row.id);
    checksum_ -= StreamChecksum(stream.row);
  }

  void Insert(StreamRow& stream) {
    stream.id = next_stream_++;
    db_->Run("INSERT INTO streams VALUES(?, ?, ?, ?, ?)", stream.id, stream.kind, stream.number,
             stream.name, stream.size);
    checksum_ += StreamChecksum(stream);
  }

  void FlushLog() {
    if (log_tail_.empty()) return;
    log_chunks_.push_back({next_chunk_, log_.size, log_.size + log_tail_.size()});
    stored_log_bytes_ += WriteChunk(log_.id, log_.size, log_tail_, kLogLevel);
    UpdateLog(log_chunks_.front().start, log_chunks_.back().end);
    log_tail_.clear();
  }

  void UpdateLog(std::uint64_t start, std::uint64_t end) {
    checksum_ -= StreamChecksum(log_);
    log_.name = start == 0 ? "" : std::to_string(start);
    log_.size = end;
    checksum_ += StreamChecksum(log_);
    db_->Run("UPDATE streams SET name = ?, size = ? WHERE id = ?", log_.name, log_.size, log_.id);
  }

  // Returns its size in the file.
  std::size_t WriteChunk(std::uint64_t stream, std::uint64_t start,
                         std::span<const std::byte> bytes, int level) {
    if (!compressor_) throw std::bad_alloc();
    compressed_.resize(std::max(compressed_.size(), ZSTD_compressBound(bytes.size())));
    const std::size_t size =
        ZSTD_compressCCtx(compressor_.get(), compressed_.data(), compressed_.size(), bytes.data(),
                          bytes.size(), level);
    if (ZSTD_isError(size) != 0) throw std::runtime_error(ZSTD_getErrorName(size));
    const std::span<const std::byte> data(compressed_.data(), size);
    db_->Run("INSERT INTO chunks VALUES(?, ?, ?, ?, ?, ?)", next_chunk_++, stream, start,
             bytes.size(), ChunkChecksum(stream, start, bytes.size(), data), data);
    return size;
  }

  [[noreturn]] void FailLimit(const std::string& reason) const {
    throw UserError(Cause{"cannot add to the recording " + file_.path() + ": " + reason},
                    Remedy{"record a shorter run"});
  }

  AtomicFile file_;
  std::optional<AtomicFile::Lock> lock_;  // Until there is no more to write.
  std::optional<Database> db_;
  std::exception_ptr failure_;
  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> compressor_{ZSTD_createCCtx(),
                                                                   ZSTD_freeCCtx};
  std::vector<std::byte> compressed_;

  StreamRow log_;
  std::deque<LogChunk> log_chunks_;
  std::uint64_t stored_log_bytes_ = 0;
  std::vector<std::byte> log_tail_;  // Not yet in a chunk.
  std::map<std::string, WholeStream> values_;
  std::map<std::uint32_t, WholeStream> files_;
  std::uint64_t next_stream_ = 1;
  std::uint64_t next_chunk_ = 1;
  std::uint64_t checksum_ = 0;
  std::optional<std::uint64_t> committed_checksum_;
  bool complete_ = false;
};

RecordingWriter::RecordingWriter(const std::string& path, bool overwrite)
    : impl_(std::make_unique<Impl>(overwrite ? RemoveOld(path) : path)) {}
RecordingWriter::RecordingWriter(RecordingWriter&&) noexcept = default;
RecordingWriter& RecordingWriter::operator=(RecordingWriter&&) noexcept = default;
RecordingWriter::~RecordingWriter() = default;

void RecordingWriter::Set(std::string_view key, std::string_view value) {
  impl_->Guard([&] { impl_->Set(key, value); });
}

void RecordingWriter::AppendLog(std::span<const std::byte> bytes) {
  impl_->Guard([&] { impl_->AppendLog(bytes); });
}

void RecordingWriter::AddFile(std::uint32_t id, const std::string& path,
                              std::span<const std::byte> content) {
  impl_->Guard([&] { impl_->AddFile(id, path, content); });
}

void RecordingWriter::Remove(std::string_view key) {
  impl_->Guard([&] { impl_->Remove(key); });
}

void RecordingWriter::RemoveFile(std::uint32_t id) {
  impl_->Guard([&] { impl_->RemoveFile(id); });
}

void RecordingWriter::DropLog(std::uint64_t offset) {
  impl_->Guard([&] { impl_->DropLog(offset); });
}

std::uint64_t RecordingWriter::stored_log_bytes() const { return impl_->stored_log_bytes(); }

void RecordingWriter::Commit() {
  impl_->Guard([&] { impl_->Commit(/*complete=*/false); });
}

void RecordingWriter::Finish() {
  impl_->Guard([&] { impl_->Commit(/*complete=*/true); });
}

}  // namespace samerun
