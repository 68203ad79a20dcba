// Checkpoints that outlast a debugging session, in the folder REC.checkpoints. They only save time:
// whatever goes wrong with them, the session goes on without. Each session that plays further than
// the others adds one file, which has the container and the snapshots of a flight recording.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "supervisor/flight/capture.h"
#include "supervisor/gdb/machine.h"
#include "supervisor/live/background.h"

namespace samerun {

struct StoredCheckpoint {
  std::uint64_t stretch = 0;  // It is at the start of this one.
  std::uint64_t window = 0;
  std::uint64_t pc = 0;
  std::int64_t time = 0;  // As in a Checkpoint.
  const RecordingReader* file = nullptr;
};

class CheckpointFiles {
 public:
  // For the history that begins where the machine is.
  CheckpointFiles(Machine& machine, const std::string& recording);
  // Abandons one that is being written.
  ~CheckpointFiles();

  // Starts to write one of the machine, if it is far enough past the last.
  void Offer(std::int64_t time);
  // The last whose `field` is below `limit`, if loading it beats running there from the stretch
  // `from`. Only those of earlier sessions count.
  const StoredCheckpoint* Shortcut(std::uint64_t from, std::uint64_t StoredCheckpoint::*field,
                                   std::uint64_t limit) const;
  // Puts the machine there; `base` is any state of it. On failure, it must be loaded again.
  bool Load(const StoredCheckpoint& stored, const Machine::Saved& base);

 private:
  void Read(const std::filesystem::path& path);
  bool FolderIsPrivate() const;
  void Write(StoredCheckpoint stored, const ModuleFiles& modules);

  Machine& machine_;
  const std::filesystem::path folder_;
  const std::string recording_key_;  // These two begin each file's name.
  const std::string history_key_;
  const std::int64_t spacing_;
  std::list<RecordingReader> readers_;
  std::map<std::uint64_t, StoredCheckpoint> stored_;  // By stretch.
  StoredCheckpoint last_;
  std::atomic<bool> stopped_ = false;

  // The background thread's, while it is busy.
  std::unique_ptr<Capture> capture_;
  std::optional<RecordingWriter> writer_;
  std::set<std::string> blocks_;
  Background background_;
};

}  // namespace samerun
