// Runs commands for tests. Every wait has a deadline, and nothing outlives its Process.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "schedstore/support/unique_fd.h"

namespace samerun {

using Argv = std::vector<std::string>;
Argv operator+(Argv left, const Argv& right);
inline Argv Shell(const std::string& script) { return {"/bin/sh", "-c", script}; }

struct Launch {
  std::string input{};                               // Arrives on a pipe; at most 1 MiB.
  std::map<std::string, std::string> environment{};  // Added to the test's own.
  std::string directory{};
  std::optional<int> core{};  // Pins to this one of the usable cores, counted modulo their number.
  std::chrono::milliseconds deadline = std::chrono::minutes(2);  // For each wait.
};

struct Outcome {
  int status = -1;  // As a shell gives it: the exit code, or 128 plus the signal. -1 on a timeout.
  int signal = 0;
  bool timed_out = false;
  pid_t pid = 0;
  std::string out;
  std::string err;
};
std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

// A command in the background, in a process group of its own, which the destructor kills.
class Process {
 public:
  explicit Process(const Argv& argv, const Launch& launch = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool Running() const;
  void Signal(int signal) const;
  // What it has written so far.
  std::string Out() const;
  std::string Err() const;
  // False if the process ends, or the deadline passes, before `text` is on its stdout.
  [[nodiscard]] bool WaitForOutput(const std::string& text) const;
  // Kills the group at the deadline.
  Outcome Wait() const;

 private:
  UniqueFd out_;
  UniqueFd err_;
  std::chrono::milliseconds deadline_;
  pid_t pid_ = 0;
};

Outcome RunNatively(const Argv& argv, const Launch& launch = {});

std::vector<std::string> Lines(const std::string& text);

// Polls `condition`; false if the deadline passes first.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition,
                              std::chrono::milliseconds deadline = std::chrono::seconds(30));

}  // namespace samerun
