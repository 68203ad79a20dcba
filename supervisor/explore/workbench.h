// Runs the guest for a search: in sandboxes, several at once, until a task is done.
#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervisor/explore/options.h"
#include "supervisor/explore/phase.h"
#include "supervisor/explore/scratch.h"

namespace samerun {

class Child;

// While it exists, SIGINT, SIGTERM and SIGHUP only end what is running.
class Workbench {
 public:
  // The process must have no other thread.
  explicit Workbench(const ExploreOptions& options);
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;
  ~Workbench();

  PhaseResult Perform(const Phase& phase);
  // Empty if it was interrupted.
  std::optional<Taken> Record(const Take& take);
  // Makes the takes that `next` gives, `jobs` at a time, until `wanted` accepts one.
  std::optional<Taken> RecordUntil(std::uint32_t jobs, std::int64_t deadline,
                                   const std::function<std::optional<Take>()>& next,
                                   const std::function<bool(const Taken&)>& wanted);
  // Runs `body` in another process, and gives what it returns. Empty if it fails or is late.
  std::optional<std::string> Compute(std::int64_t deadline,
                                     const std::function<std::string()>& body);

  void UseRealTime() { clock_.on = false; }
  bool virtual_time() const { return clock_.on; }
  bool interrupted() const { return interrupts_ > 0; }
  ExploreProgress progress() const;
  // What the last phase that narrates has told.
  std::vector<std::string> Story() const;

 private:
  std::unique_ptr<Child> Start(LiveOptions live, SearchSession::Purpose purpose, int board_fd,
                               bool real_time);
  LiveOptions OptionsFor(const Run& run) const;
  // Waits a moment, or until a child ends or a signal comes.
  void Pause();

  const ExploreOptions& options_;
  const Scratch scratch_;
  sigset_t old_mask_{};
  VirtualClock clock_{};
  std::set<KnownSite> loops_;
  int interrupts_ = 0;
  std::int64_t started_ = MonotonicNow();
  std::int64_t next_progress_ = started_;
  std::uint64_t runs_ = 0;
  OrderSketch orders_{};
};

// How many distinct values a HyperLogLog sketch has seen, to within a few percent.
std::uint64_t EstimateDistinct(std::span<const std::uint8_t> ranks);

}  // namespace samerun
