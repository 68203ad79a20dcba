#include "schedstore/sqlite/atomic_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "schedstore/support/bytes.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

// Its length makes a file that ends in a redo record odd in size, which no run of pages is.
constexpr std::string_view kRedoMagic = "samerun redo\n";
constexpr std::size_t kRedoTrailerSize = 16 + kRedoMagic.size();
constexpr std::size_t kRedoEntrySize = 8 + kDatabasePageSize;
constexpr std::uint64_t kMaxRedoEntries = 1 << 18;
static_assert(kRedoTrailerSize % 2 == 1);

constexpr std::size_t kHeaderSize = 100;
constexpr std::chrono::seconds kBusyTimeout{10};

std::uint32_t BigEndian(std::span<const std::byte> bytes) {
  std::uint32_t value = 0;
  for (const std::byte byte : bytes) value = value << 8 | std::to_integer<std::uint32_t>(byte);
  return value;
}

const char* KindOfDatabase(std::uint32_t application_id) {
  if (application_id == kStoreApplicationId) return "a store";
  if (application_id == kRecordingApplicationId) return "a recording";
  return "another kind of SQLite database";
}

// Takes the bytes that SQLite locks. The lock belongs to the open file, not to the process.
bool TryLock(int fd, short type) {
  struct flock range = {};
  range.l_type = type;
  range.l_start = 0x40000000;
  range.l_len = 512;
  if (type == F_RDLCK) {  // A reader leaves out the "pending" and "reserved" bytes.
    range.l_start += 2;
    range.l_len -= 2;
  }
  return fcntl(fd, F_OFD_SETLK, &range) == 0;
}

}  // namespace

AtomicFile::AtomicFile(std::string path, const FileFormat& format, int flags, unsigned mode)
    : path_(std::move(path)), format_(format), writable_((flags & O_ACCMODE) == O_RDWR) {
  struct stat status = {};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw UserError(
        Cause{Name() + (S_ISDIR(status.st_mode) ? " is a folder" : " is not a regular file")},
        Remedy{"give the name of a file"});
  }
  // As in a shell. Linux would open the file anew, which takes rights that we may have given up.
  constexpr std::string_view kInherited = "/dev/fd/";
  fd_ = UniqueFd(path_.starts_with(kInherited) && (flags & O_EXCL) == 0 && S_ISREG(status.st_mode)
                     ? fcntl(std::atoi(&path_[kInherited.size()]), F_DUPFD_CLOEXEC, 0)
                     : open(path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode));
  if (fd_) return;
  const int error = errno;
  if (error == EEXIST) {
    throw UserError(Cause{Name() + " already exists"},
                    Remedy{"pass --force or choose another name"});
  }
  if (error == ENOENT && (flags & O_CREAT) == 0) {
    throw UserError(Cause{Name() + " does not exist"}, Remedy{"check the name"});
  }
  if (writable_ && (error == EACCES || error == EPERM || error == EROFS)) {
    throw UserError(
        Cause{fmt::format("{} or its folder is read-only ({})", Name(), ErrnoText(error))},
        Remedy{"make it writable or choose another file; --frozen only reads a store"});
  }
  FailWithErrno("open", error);
}

AtomicFile::Lock::Lock(const AtomicFile& file, Intent intent) : fd_(file.fd_.get()) {
  if (intent == Intent::kWrite && !file.writable_) {
    throw UserError(Cause{file.Name() + " is open read-only"}, Remedy{"open it for writing"});
  }
  const auto deadline = std::chrono::steady_clock::now() + kBusyTimeout;
  while (!TryLock(fd_, intent == Intent::kWrite ? F_WRLCK : F_RDLCK)) {
    if (errno != EAGAIN && errno != EACCES) file.FailWithErrno("lock", errno);
    if (std::chrono::steady_clock::now() > deadline) {
      throw UserError(
          Cause{fmt::format("{} stayed locked for {} s", file.Name(), kBusyTimeout.count())},
          Remedy{"end the process that holds it, or try again"});
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

AtomicFile::Lock::~Lock() { TryLock(fd_, F_UNLCK); }

void AtomicFile::Refresh(Intent intent) {
  struct stat status = {};
  if (fstat(fd_.get(), &status) < 0) FailWithErrno("read", errno);
  file_size_ = status.st_size;
  pending_.clear();
  LoadRedoRecord();
  size_ = committed_size_ = file_size_ == 0 ? 0 : CheckHeader();
  if (intent == Intent::kWrite && !pending_.empty()) {
    Sync(Survives::kPowerLoss);
    ApplyPending(Survives::kPowerLoss);
  }
}

// A record that is not whole belongs to a commit that never happened.
void AtomicFile::LoadRedoRecord() {
  if (file_size_ % 2 == 0 || file_size_ < kRedoTrailerSize) return;
  const std::uint64_t end = file_size_ - kRedoTrailerSize;
  std::array<std::byte, kRedoTrailerSize> trailer_bytes{};
  ReadAt(end, trailer_bytes);
  ByteReader trailer(AsText(trailer_bytes));
  const std::uint64_t count = trailer.U64();
  const std::uint64_t checksum = trailer.U64();
  if (trailer.Raw(kRedoMagic.size()) != kRedoMagic) return;
  if (count > kMaxRedoEntries || count * kRedoEntrySize > end) return;

  std::string entries(count * kRedoEntrySize, '\0');
  const std::uint64_t start = end - entries.size();
  ReadAt(start, std::as_writable_bytes(std::span(entries)));
  if (XXH3_64bits(entries.data(), entries.size()) != checksum) return;
  for (ByteReader reader(entries); !reader.empty();) {
    const std::uint64_t offset = reader.U64();
    if (offset % kDatabasePageSize != 0 || offset >= start) {
      FailDamaged("its redo record names a page outside the file");
    }
    std::memcpy(pending_[offset].data(), reader.Raw(kDatabasePageSize).data(), kDatabasePageSize);
  }
}

// Returns the size of the database.
std::uint64_t AtomicFile::CheckHeader() const {
  std::array<std::byte, kHeaderSize> header{};
  Read(0, header);
  const auto field = [&](std::size_t offset, std::size_t size) {
    return BigEndian(std::span(header).subspan(offset, size));
  };
  const bool is_sqlite = kSqliteMagic.starts_with(
      AsText(header).substr(0, std::min<std::uint64_t>(file_size_, kSqliteMagic.size())));
  const std::uint64_t size = std::uint64_t{field(28, 4)} * kDatabasePageSize;
  const auto fail_truncated = [&] {
    throw UserError(
        Cause{fmt::format("{} is truncated: it ends after {} bytes", Name(), file_size_)},
        Remedy{std::string(format_.damage_remedy)});
  };
  if (is_sqlite && file_size_ < kHeaderSize) fail_truncated();
  if (!is_sqlite || field(68, 4) != format_.application_id) {
    throw UserError(Cause{fmt::format("{} is not a samerun {}: it is {}", path_, format_.noun,
                                      is_sqlite ? KindOfDatabase(field(68, 4))
                                                : "a foreign file, or its header is damaged")},
                    Remedy{"check the name"});
  }
  const std::uint32_t version = field(60, 4);
  if (version > format_.version) {
    throw UserError(Cause{fmt::format("{} has a newer format (version {}; this samerun reads {})",
                                      Name(), version, format_.version)},
                    Remedy{"upgrade samerun, or use another file"});
  }
  const bool uses_wal = field(18, 1) != 1 || field(19, 1) != 1;
  if (version == 0 || field(16, 2) != kDatabasePageSize || uses_wal || size == 0) {
    FailDamaged("its header is invalid");
  }
  if (size > file_size_) fail_truncated();
  return size;
}

void AtomicFile::Read(std::uint64_t offset, std::span<std::byte> out) const {
  const std::uint64_t within = offset % kDatabasePageSize;
  if (out.size() > kDatabasePageSize - within) FailDamaged("its page size is wrong");
  const auto page = pending_.find(offset - within);
  if (page == pending_.end()) return ReadAt(offset, out);
  std::memcpy(out.data(), page->second.data() + within, out.size());
}

void AtomicFile::Write(std::uint64_t offset, std::span<const std::byte, kDatabasePageSize> page) {
  if (offset < committed_size_) {
    std::ranges::copy(page, pending_[offset].begin());
  } else {
    appended_end_ = std::max(appended_end_, offset + page.size());
    WriteAt(offset, page);
  }
  size_ = std::max(size_, offset + page.size());
}

void AtomicFile::Publish(Survives survives) {
  if (!pending_.empty()) {
    // The record must not reach the disk before the new pages that it refers to.
    if (appended_end_ != 0) Sync(survives);
    ByteWriter record;
    for (const auto& [offset, page] : pending_) {
      record.U64(offset);
      record.Raw(AsText(page));
    }
    const std::uint64_t checksum = XXH3_64bits(record.bytes().data(), record.bytes().size());
    record.U64(pending_.size());
    record.U64(checksum);
    record.Raw(kRedoMagic);
    // It goes behind all else in the file, at an even offset.
    const std::uint64_t start = std::max({size_, appended_end_, file_size_ + file_size_ % 2});
    appended_end_ = start + record.bytes().size();
    WriteAt(start, AsBytes(record.bytes()));
    Sync(survives);
  }
  appended_end_ = 0;
  ApplyPending(survives);
}

void AtomicFile::ApplyPending(Survives survives) {
  for (const auto& [offset, page] : pending_) WriteAt(offset, page);
  if (!pending_.empty()) Sync(survives);
  Truncate(size_);
  pending_.clear();
  file_size_ = committed_size_ = size_;
}

void AtomicFile::Discard() noexcept {
  if (std::exchange(appended_end_, 0) == 0) return;
  // If this fails, readers ignore the pages that are left: the header does not count them.
  [[maybe_unused]] const int result = ftruncate(fd_.get(), static_cast<off_t>(file_size_));
}

void AtomicFile::ReadAt(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailWithErrno("read", errno);
    if (count == 0) break;
    offset += count;
    out = out.subspan(count);
  }
  std::ranges::fill(out, std::byte{0});
}

void AtomicFile::WriteAt(std::uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailWithErrno("write", errno);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void AtomicFile::Truncate(std::uint64_t size) const {
  if (ftruncate(fd_.get(), static_cast<off_t>(size)) < 0) FailWithErrno("write", errno);
}

void AtomicFile::Sync(Survives survives) const {
  if (survives == Survives::kPowerLoss && fdatasync(fd_.get()) < 0) FailWithErrno("write", errno);
}

std::string AtomicFile::Name() const { return fmt::format("the {} {}", format_.noun, path_); }

void AtomicFile::FailDamaged(const std::string& reason) const {
  throw UserError(Cause{Name() + " is damaged: " + reason},
                  Remedy{std::string(format_.damage_remedy)});
}

void AtomicFile::FailWithErrno(const char* verb, int error) const {
  const std::string cause = fmt::format("cannot {} {}: ", verb, Name());
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) {
    throw UserError(
        Cause{cause + "the disk is full or a limit is reached (" + ErrnoText(error) + ")"},
        Remedy{"free some space, raise the limit, or use a file on another disk"});
  }
  throw UserError(Cause{cause + ErrnoText(error)},
                  Remedy{"check its folder, its permissions and the disk"});
}

}  // namespace samerun
