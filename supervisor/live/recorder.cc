#include "supervisor/live/recorder.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "schedstore/book_codec.h"

namespace samerun {
namespace {

constexpr std::int64_t kCommitInterval = 400 * kMillisecond;

// Reading, unlike mapping, survives the file's being cut short meanwhile.
std::shared_ptr<std::vector<std::byte>> ReadAll(int fd, std::uint64_t size) {
  auto content = std::make_shared<std::vector<std::byte>>(size);
  std::uint64_t done = 0;
  for (ssize_t got = 1; done < size && got > 0; done += std::max<ssize_t>(got, 0)) {
    got = pread(fd, content->data() + done, size - done, static_cast<off_t>(done));
  }
  return content;
}

}  // namespace

Recorder::Recorder(Control& control, const std::string& path, bool overwrite,
                   const RecordingStart& start, const Book& book)
    : ring_(control.journal),
      path_(path),
      writer_(path, overwrite),
      readable_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  control.mode = Mode::kRecord;
  ring_.limit = JournalRing::kSize;
  writer_.Set(kStartKey, Encode(start));
  writer_.Set(kInitialBookKey, EncodeBook(book));
  writer_.Set(kProgressKey, Encode(RecordingProgress{}));
  writer_.Commit();
  next_commit_ = MonotonicNow() + kCommitInterval;
}

void Recorder::Post(std::function<void()> job) {
  background_.Post([this, job = std::move(job)] {
    try {
      if (!failed_) job();
    } catch (const std::exception& error) {
      failed_ = true;
      Say("RECORDING STOPPED, and the guest goes on: " + std::string(error.what()));
    }
    stored_journal_ = writer_.stored_log_bytes();
    if (failed_) ring_.limit = UINT64_MAX;
  });
}

std::uint32_t Recorder::AddFile(std::uint32_t id, int fd, const std::string& path,
                                const std::shared_ptr<const Module>& module) {
  constexpr std::uint64_t kLargestInMemory = 64 * kMiB;
  if (stopped()) return id;
  struct stat status {};
  fstat(fd, &status);
  const std::uint64_t size = status.st_size;
  // A program that was just built may be about to be built again.
  const bool settled = time(nullptr) > status.st_ctim.tv_sec + 60;
  if (module != nullptr && settled) {
    Post([this, id, module] { writer_.AddFile(id, module->path(), module->bytes()); });
  } else if (size <= kLargestInMemory) {
    const auto content = ReadAll(fd, size);
    const XXH128_hash_t hash = XXH3_128bits(content->data(), size);
    const auto [known, is_new] = by_content_.try_emplace({hash.low64, hash.high64}, id);
    if (!is_new) return known->second;
    background_.Drain();  // So that copies cannot pile up.
    Post([this, id, path, content] { writer_.AddFile(id, path, *content); });
  } else if (void* content = mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
             content != MAP_FAILED) {
    Post([=, this] { writer_.AddFile(id, path, {static_cast<const std::byte*>(content), size}); });
    background_.Drain();
    munmap(content, size);
  } else {
    Cut("cannot read " + path + ", which the guest mapped: " + ErrnoText());
  }
  if (module == nullptr) data_files_.push_back(id);
  return id;
}

void Recorder::DrainUpTo(std::uint64_t position) {
  position = std::min(position, drained_ + JournalRing::kSize);
  while (drained_ < position) {
    const std::uint64_t offset = drained_ % JournalRing::kSize;
    const std::uint64_t size = std::min({position - drained_, JournalRing::kSize - offset, kMiB});
    writer_.AppendLog(std::as_bytes(std::span(ring_.bytes).subspan(offset, size)));
    drained_ += size;
    ring_.limit = drained_ + JournalRing::kSize;
  }
}

void Recorder::Tick(const std::function<RecordingProgress()>& progress) {
  if (stopped() || background_.busy()) return;
  if (MonotonicNow() >= next_commit_ && !held_) {
    next_commit_ = MonotonicNow() + kCommitInterval;
    Post([this, value = Encode(progress())] {
      DrainUpTo(ring_.complete);
      writer_.Set(kProgressKey, value);
      writer_.Commit();
    });
  } else if (ring_.complete > drained_ + JournalRing::kSize / 8) {
    Post([this] { DrainUpTo(ring_.complete); });
  }
}

bool Recorder::Hold(RecordingProgress progress) {
  if (std::exchange(held_, true)) return false;
  hold_is_ready_ = false;
  progress.cut = kSavedLive;
  Post([this, value = Encode(progress)] {
    DrainUpTo(ring_.complete);
    writer_.Set(kProgressKey, value);
    writer_.Commit();
    hold_is_ready_ = true;
  });
  return true;
}

void Recorder::Change(const std::function<void(RecordingWriter&)>& change, std::uint64_t position) {
  Post([&, this] {
    if (ring_.limit == UINT64_MAX) return;
    DrainUpTo(position);
    change(writer_);
  });
  background_.Drain();
}

std::vector<std::uint32_t> Recorder::TakeDataFiles() {
  std::erase_if(by_content_, [this](const auto& entry) {
    return std::ranges::binary_search(data_files_, entry.second);
  });
  return std::exchange(data_files_, {});
}

void Recorder::MakeRoom() {
  if (!stopped()) Post([this, end = ring_.cursor] { DrainUpTo(end); });
  background_.Drain();
}

void Recorder::Cut(const std::string& reason) {
  if (stopped()) return;
  cut_ = reason;
  Post([this, end = ring_.complete.load()] {
    DrainUpTo(end);
    ring_.limit = UINT64_MAX;
  });
  background_.Drain();
}

void Recorder::Finish(RecordingProgress progress, const Book& learned) {
  progress.cut = cut_;
  Post([&, this] {
    if (cut_.empty()) DrainUpTo(ring_.complete);
    writer_.Set(kProgressKey, Encode(progress));
    writer_.Set(kLearnedBookKey, EncodeBook(learned));
    writer_.Finish();
  });
  background_.Drain();
}

}  // namespace samerun
