// The processes that a trial starts, and all that they start in turn.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace samerun::trial {

// The user asked the trial to stop.
struct Interrupted : std::runtime_error {
  explicit Interrupted(int number) : std::runtime_error("interrupted"), signal(number) {}
  int signal;
};

struct Launch {
  std::vector<std::string> command;
  std::map<std::string, std::string> env;  // Added to ours.
  std::filesystem::path log;               // Output goes to this path plus .out and .err.
  bool one_core = false;
};

// While one exists, this single-threaded process adopts orphans, so that no descendant can get
// away, and takes SIGINT, SIGTERM and SIGHUP only while it waits.
class Processes {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  Processes();
  Processes(const Processes&) = delete;
  Processes& operator=(const Processes&) = delete;
  ~Processes();

  // Starts a process in a session of its own. Throws UserError if the program cannot be run.
  pid_t Start(const Launch& launch);
  // Returns false if none of `pids` has ended by the deadline. Throws Interrupted.
  bool WaitForAny(std::initializer_list<pid_t> pids, Deadline deadline);
  // The wait status, once a wait has seen the process end.
  std::optional<int> Status(pid_t pid) const;

  // Our living children, adopted ones included.
  static std::set<pid_t> Children();
  // Kills and reaps every descendant but `spared` and theirs.
  void KillAllBut(const std::set<pid_t>& spared);
  // The same, sparing only the children that this process was born with.
  void KillAll();

 private:
  bool Reap();

  sigset_t awaited_{};
  sigset_t old_mask_{};
  std::set<pid_t> inherited_;
  std::map<pid_t, int> statuses_;
};

}  // namespace samerun::trial
