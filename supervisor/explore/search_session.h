// The supervisor's part in one launch of a search: limits, the guest's pages, and the story.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "enforce/search/board.h"
#include "supervisor/live/live_session.h"

namespace samerun {

// The file in the scratch folder that takes a line for each narrated departure. Its first
// character is 'P' for a preemption.
inline constexpr const char* kStoryName = "/story";

struct RunLimits {
  std::int64_t time = kNever;  // Nanoseconds.
  std::uint64_t memory = UINT64_MAX;
  std::uint64_t points = UINT64_MAX;  // Only for a recording.
};

// What the processes of a launch tell each other and the search, in shared memory.
struct LaunchNotes {
  // The first ending of a recording stands.
  void Conclude(const Ending& first) {
    if (!has_ending.exchange(true)) ending = first;
  }

  std::atomic<bool> has_ending;
  Ending ending;
  std::atomic<bool> finished;  // The supervisor has nothing more to write.
  std::uint64_t order;         // A digest of the recorded run.
  std::int64_t skipped;        // Time that the virtual clock jumped over in the last run.
  std::atomic<bool> server_idle;
  bool client_started;
  std::atomic<bool> client_ended;
  int client_status;
  FixedVector<KnownSite, 1024> loops;  // Those that the watchdog planted.
};

class SearchSession : public LiveSession {
 public:
  struct Purpose {
    Board* board;  // Null for a recording.
    std::uint32_t job;
    LaunchNotes& notes;
    RunLimits limits;
    bool has_client = false;
  };
  SearchSession(Supervisor& supervisor, const LiveOptions& options, const std::string& program,
                const Purpose& purpose);

  std::vector<SiteRequest> ExtraSites(Tracee& tracee, const MappedModule& mapping) override;
  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments) override;
  std::int64_t OnTick() override;
  void OnDeath(const Tracee& tracee, int status, bool orderly) override;

 private:
  std::uint64_t ServeSearch(Tracee& tracee, Request request, const RequestArguments& arguments);
  bool ListPages(const Tracee& tracee);
  void Narrate(const Tracee& tracee, const RequestArguments& arguments);
  std::optional<Ending::Limit> PassedLimit();
  // Ends a run that the agent cannot end. A recording goes on until the guest has died of it.
  void Stop(const Ending& ending);
  [[noreturn]] void EndLaunch();

  Supervisor& supervisor_;
  Purpose purpose_;
  Job* job_;
  Symbolizer names_;
  std::uint64_t runs_ = 0;
  std::int64_t run_started_ = MonotonicNow();
  std::uint64_t admissions_ = 0;
  std::int64_t idle_since_ = run_started_;
  std::int64_t next_memory_check_ = 0;
  std::int64_t kill_at_ = kNever;
};

}  // namespace samerun
