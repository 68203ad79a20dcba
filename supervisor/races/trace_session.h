// Replays a recording with probes, and tells a listener of each access and synchronization.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "racemem/code_cache.h"
#include "racemem/execution.h"
#include "supervisor/live/background.h"
#include "supervisor/replay/replay_session.h"

namespace samerun {

class TraceSession final : public ReplaySession {
 public:
  // `probes` must outlive whatever keeps an AccessProbe. `options.shared_pages` comes from
  // FindSharedPages, which pays for all but the shortest recordings.
  TraceSession(const std::string& recording, const ProbeOptions& options, Probes& probes,
               Listener& listener);

  const Execution& execution() const { return execution_; }

  std::uint64_t points() const { return world().state.points; }

  // Before Run. Has `visit` called just before each of these events, which an earlier session with
  // the same options has seen, and ends the replay after the last. `stack` is innermost first.
  using Visitor = std::function<void(const Tracee&, const std::vector<std::uint64_t>& stack)>;
  void StopAt(std::set<Instant> moments, Visitor visit);

  // As ReplaySession::Run.
  int Trace();

  std::vector<SiteRequest> ExtraSites(Tracee& tracee, const MappedModule& mapping) override;
  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments) override;
  bool OnSignal(Tracee& tracee, const siginfo_t& info) override;
  void OnDeath(const Tracee& tracee, int status, bool orderly) override;

 private:
  std::uint64_t Observe(Tracee& tracee, const RequestArguments& arguments);
  // Empties the trace. Unless there are stops, the listener hears of it later, on another core.
  void Drain();
  void HandOver();
  // Waits until the listener is idle.
  void Settle();
  // Returns when the listener has heard all that has happened.
  void CatchUp();
  std::uint64_t NextSample();
  // For a thread whose next event does not fit into the trace.
  void MakeRoom(const Tracee& tracee, const MachineState& thread);
  void Invalidate(Tracee& tracee, std::uint64_t start, std::uint64_t end);

  ProbeOptions options_;
  Probes& probes_;
  Execution execution_;
  std::map<const Patcher*, CodeCache> caches_;  // An address space has one of each.
  std::size_t first_record_ = 0;
  std::set<Instant> stops_;
  Visitor visit_;
  std::vector<TraceRecord> gathered_, handed_over_;
  std::exception_ptr failure_;
  Background background_;
};

}  // namespace samerun
