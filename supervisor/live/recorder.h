// Moves the journal and the mapped files into a recording, on a thread of its own.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "enforce/patch/module.h"
#include "schedstore/format/book.h"
#include "schedstore/recording.h"
#include "supervisor/live/background.h"
#include "supervisor/report/recording_header.h"

namespace samerun {

// If the file fails, it says so once and discards the rest: the guest goes on.
class Recorder {
 public:
  Recorder(Control& control, const std::string& path, bool overwrite, const RecordingStart& start,
           const Book& book);

  // Copies a file as it is now. A module's file is taken to stay as it is, and is copied later.
  // Returns `id`, or that of an earlier file with the same content.
  std::uint32_t AddFile(std::uint32_t id, int fd, const std::string& path,
                        const std::shared_ptr<const Module>& module);

  // Call often. Commits twice a second, with what `progress` gives then.
  void Tick(const std::function<RecordingProgress()>& progress);
  // Returns when the agent has room in the journal.
  void MakeRoom();
  // Records nothing past this moment.
  void Cut(const std::string& reason);
  void Finish(RecordingProgress progress, const Book& learned);

  // Commits soon, and then not again until Release or Finish, so that another process can read
  // the file once `hold_is_ready`. False if it is held already.
  bool Hold(RecordingProgress progress);
  bool held() const { return held_; }
  bool hold_is_ready() const { return hold_is_ready_; }
  void Release() { held_ = false; }
  int readable_fd() const { return readable_.get(); }

  // From any thread: changes the file once it has the journal up to `position`, and waits for that.
  // Does nothing if the recording has stopped.
  void Change(const std::function<void(RecordingWriter&)>& change, std::uint64_t position = 0);
  // The files added since the last call that are not code. Their ids will not be given out again.
  std::vector<std::uint32_t> TakeDataFiles();
  // How many bytes the journal has taken in the file.
  std::uint64_t stored_journal() const { return stored_journal_; }

  bool stopped() const { return failed_ || !cut_.empty(); }
  // Bytes of the journal that are not in the file yet.
  std::uint64_t lag() const { return ring_.complete - drained_; }

 private:
  void Post(std::function<void()> job);
  void DrainUpTo(std::uint64_t position);

  JournalRing& ring_;
  std::string path_;
  RecordingWriter writer_;
  UniqueFd readable_;
  bool held_ = false;
  std::atomic<bool> hold_is_ready_ = false;
  std::atomic<std::uint64_t> stored_journal_ = 0;
  std::vector<std::uint32_t> data_files_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint32_t> by_content_;
  std::atomic<std::uint64_t> drained_ = 0;
  std::atomic<bool> failed_ = false;
  std::string cut_;
  std::int64_t next_commit_ = 0;
  Background background_;
};

}  // namespace samerun
