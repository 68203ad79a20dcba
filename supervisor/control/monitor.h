// The supervisor's side of `samerun status`, `save`, `guard` and --metrics. Nothing here waits for
// a client or for a disk.
#pragma once

#include <functional>
#include <list>
#include <optional>

#include "supervisor/control/measures.h"
#include "supervisor/control/metrics_file.h"
#include "supervisor/live/background.h"
#include "supervisor/live/recorder.h"

namespace samerun {

class Monitor {
 public:
  // `metrics` may be empty. Throws UserError if it cannot be written.
  Monitor(Supervisor& supervisor, const std::string& metrics,
          std::function<RecordingProgress()> progress,
          std::function<void(Measures&)> more_measures);

  // Call often. `recorder` is null under `run`.
  void Tick(Recorder* recorder);
  // Writes the last metrics.
  void Finish(const Recorder* recorder);

 private:
  struct Client {
    UniqueFd socket;
    uid_t user;
    std::int64_t deadline;
    enum { kAsking, kAwaitingHold, kHolding } phase;
  };

  Measures Read(const Recorder* recorder) const;
  void WriteMetrics(const Recorder* recorder);
  void Accept(std::int64_t now);
  // False once the client is done with.
  bool Serve(Client& client, Recorder* recorder);
  void ServeGuards(const Client& client, std::string_view question);
  bool StartHold(Client& client, Recorder* recorder);

  Supervisor& supervisor_;
  std::function<RecordingProgress()> progress_;
  std::function<void(Measures&)> more_measures_;
  Meter meter_;
  const uid_t starter_ = getuid();
  UniqueFd listener_;
  std::list<Client> clients_;
  std::int64_t next_look_ = 0;
  std::int64_t next_rights_check_ = 0;
  std::int64_t next_sample_ = 0;
  std::optional<MetricsFile> metrics_;
  Background background_;
};

}  // namespace samerun
