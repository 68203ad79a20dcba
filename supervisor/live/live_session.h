// A guest that really runs, with or without a recording.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <set>

#include "schedstore/store.h"
#include "supervisor/control/monitor.h"
#include "supervisor/flight/flight_recorder.h"
#include "supervisor/lanes/lane_planner.h"
#include "supervisor/live/background.h"
#include "supervisor/live/learner.h"
#include "supervisor/live/options.h"
#include "supervisor/live/recorder.h"
#include "supervisor/live/watchdog.h"
#include "supervisor/report/report.h"

namespace samerun {

// How a store knows the program at this path.
ModuleRecord RecordOf(const std::string& program);

class LiveSession : public Session {
 public:
  // Opens the store and the recording. `program` is the path of the command's file.
  LiveSession(Supervisor& supervisor, const LiveOptions& options, const std::string& program,
              int epoll);

  std::uint32_t IdentifyFile(const std::string& source, const std::string& path) override;
  std::shared_ptr<const Module> ModuleOf(std::uint32_t file) override;
  std::vector<SiteRequest> ExtraSites(Tracee& tracee, const MappedModule& mapping) override;
  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments) override;
  void OnInterrupted(Tracee& tracee) override { watchdog_.OnInterrupted(tracee); }
  std::int64_t OnTick() override;
  void OnDeath(const Tracee& tracee, int status, bool orderly) override;

  // Keeps what there is of a run that the supervisor cannot go on with.
  void Abandon(const std::string& reason);

 protected:
  const Learner& learner() const { return learner_; }

 private:
  Book OpenStore(const std::string& program);
  void Save(Learner::Ending ending, bool with_hits);
  void NoteFailure(Report report);
  void AdviseLanes();
  void Finish();
  Stats CurrentStats() const;
  RecordingProgress Progress() const;

  Supervisor& supervisor_;
  const LiveOptions& options_;
  std::optional<Store> store_;
  Learner learner_;
  LanePlanner lanes_{supervisor_.world()};
  Watchdog watchdog_;
  Monitor monitor_{supervisor_, options_.metrics, [this] { return Progress(); },
                   [this](Measures& measures) {
                     if (flight_) flight_->AddMeasures(measures);
                   }};
  std::optional<Recorder> recorder_;

  std::uint32_t last_file_ = 0;
  std::map<std::uint64_t, std::uint32_t> files_by_stamp_;
  std::map<std::uint32_t, std::shared_ptr<const Module>> modules_;
  std::optional<FlightRecorder> flight_;
  std::set<std::uint64_t> refused_calls_;

  std::int64_t started_ = MonotonicNow();
  std::int64_t next_save_;
  std::int64_t next_hits_;
  std::int64_t next_hash_;
  std::optional<int> status_;
  Report failure_;
  bool advised_lanes_ = false;
  std::vector<Book> unsaved_;  // The background thread's.
  bool store_failed_ = false;  // The same.
  Background background_;
};

}  // namespace samerun
