// Keeps only the end of a recording: takes snapshots, and drops what lies before the newest one
// that is old enough.
#pragma once

#include <atomic>
#include <deque>

#include "supervisor/control/measures.h"
#include "supervisor/flight/capture.h"
#include "supervisor/live/options.h"
#include "supervisor/live/recorder.h"

namespace samerun {

class FlightRecorder {
 public:
  FlightRecorder(Supervisor& supervisor, Recorder& recorder, Keep keep, const ModuleFiles& modules);
  // Abandons a snapshot that is being written.
  ~FlightRecorder();

  // Call often.
  void Tick();
  // Answers Request::kSnapshot.
  void TakeSnapshot(TraceePtr<SharedMappings> shared);
  // Whether hashing a process's memory would stop the guest for longer than a snapshot does.
  bool HashWouldStall() const;
  void AddMeasures(Measures& measures) const;

 private:
  struct Written {
    FlightOrigin origin;
    std::uint64_t mark;
    std::vector<std::uint32_t> earlier_files;  // Nothing after the snapshot maps these.
  };

  // How far the recording has come, in the unit of `keep_`.
  std::uint64_t Mark() const;
  // These run in the background.
  void Write(Written snapshot, const ModuleFiles& modules);
  std::string StoreBlock(std::string_view block);
  void MakeOrigin();
  void RemoveUnusedBlocks();
  void Warn(const std::exception& error);

  Supervisor& supervisor_;
  Recorder& recorder_;
  const ModuleFiles& modules_;
  const Keep keep_;
  const std::uint64_t interval_;
  const std::int64_t started_ = MonotonicNow();
  std::uint64_t next_mark_;
  std::int64_t longest_pause_ = 0;
  std::uint64_t taken_ = 0;
  Forks forks_;
  bool discarded_ = true;
  std::atomic<std::int64_t> origin_time_ = 0;
  std::atomic<bool> ending_ = false;

  // The background thread's, while it is busy.
  std::unique_ptr<Capture> capture_;
  std::int64_t rested_ = 0;  // No snapshot is taken before this time.
  bool warned_ = false;
  std::deque<Written> waiting_;  // Each becomes the origin in its turn.
  std::vector<std::uint32_t> earlier_files_;
  std::set<std::string> origin_blocks_;
  std::set<std::string> stored_blocks_;
  Background background_;
};

}  // namespace samerun
