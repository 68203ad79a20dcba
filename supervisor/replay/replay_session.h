// Runs a recording again. The same agent runs the same code, and takes every input from the
// journal.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "schedstore/recording.h"
#include "supervisor/flight/origin.h"
#include "supervisor/live/learner.h"
#include "supervisor/report/recording_header.h"
#include "supervisor/snapshot/snapshot.h"
#include "supervisor/trace/supervisor.h"

namespace samerun {

struct ReplayOptions {
  std::string recording;
  bool show_output = true;    // Write the guest's stdout and stderr again.
  bool show_progress = true;  // If stderr is a terminal.
};

// Tools that watch a replay derive from this.
class ReplaySession : public Session {
 public:
  // Throws UserError if the file is unusable, or this CPU lacks a feature that it needs.
  explicit ReplaySession(const ReplayOptions& options);

  // Replays to the end, and returns the first process's status as from wait(). Throws UserError
  // if the replay differs from the recording.
  int Run();

  const RecordingStart& start() const { return start_; }
  const RecordingProgress& progress() const { return progress_; }
  // Empty unless the beginning of the recording was dropped.
  const std::optional<FlightOrigin>& origin() const { return origin_; }
  // Those that have been asked for. One that is no code is null.
  const std::map<std::uint32_t, std::shared_ptr<const Module>>& modules() const { return modules_; }
  // Whether the journal ended before the guest did.
  bool was_cut() const { return was_cut_; }

  std::uint32_t IdentifyFile(const std::string&, const std::string&) override { return 0; }
  std::shared_ptr<const Module> ModuleOf(std::uint32_t file) override;
  std::vector<SiteRequest> ExtraSites(Tracee& tracee, const MappedModule& mapping) override;
  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments) override;
  std::int64_t OnTick() override;
  void OnDeath(const Tracee& tracee, int status, bool orderly) override;

 protected:
  World& world() const { return *world_; }
  Supervisor& supervisor() { return supervisor_; }
  RecordingReader& recording() { return recording_; }
  // The process's mappings, with the rights that the guest has given them.
  virtual std::vector<MapsEntry> MappingsOf(const Tracee& tracee) const { return tracee.Maps(); }
  // Throws UserError that says where the running thread is.
  [[noreturn]] void Diverge(const Tracee& tracee, const std::string& difference);

  // For a tool that runs the supervisor by itself: starts the first process.
  void StartStub();
  // The origin's processes are in place, and have yet to run.
  virtual void OnRestored() {}
  SharedFiles shared_files() const { return {world_.fd(), files_.get()}; }
  void Restore(const Snapshot& snapshot) {
    snapshot.Restore(supervisor_);
    was_cut_ = false;
  }

 private:
  void Refill(bool needed);
  void LoadFile(std::uint32_t file, std::uint64_t region);
  void Seek(Tracee& tracee);
  bool Arrived(Tracee& tracee);
  void ClearProgress();

  ReplayOptions options_;
  RecordingReader recording_;
  RecordingStart start_;
  RecordingProgress progress_;
  std::optional<FlightOrigin> origin_ = ReadOrigin(recording_);
  std::string agent_;
  SharedWorld world_;
  Supervisor supervisor_;
  Learner learner_;
  UniqueFd files_;
  std::map<std::uint32_t, RecordingReader::File> file_list_;
  std::map<std::uint32_t, std::shared_ptr<const Module>> modules_;
  bool was_cut_ = false;
  bool progress_shown_ = false;
  std::int64_t started_ = MonotonicNow();
  // To notice a thread that runs on where the recorded one asked for input.
  std::uint64_t last_position_ = 0;
  std::int64_t cpu_at_last_position_ = 0;
};

}  // namespace samerun
