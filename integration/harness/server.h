#pragma once

#include <optional>
#include <string>

#include "integration/harness/workspace.h"

namespace samerun {

struct LoadResult {
  double requests_per_second = 0;
  int errors = 0;
};

// One of bench/workload's servers, on 127.0.0.1, with its files in a workspace's folder "server".
// A step that fails throws, with the server's output and log.
class Server {
 public:
  // False for a MySQL load on a machine without MySQL.
  static bool Installed(const std::string& load);

  Server(const Workspace& space, std::string load);

  // Runs `wrapper`, such as UnderRun(), on the server's command and waits until it answers.
  void Start(const Argv& wrapper, const Argv& server_flags = {});
  LoadResult Load(int seconds = 1, int clients = 8) const;
  Outcome Stop();
  Outcome Kill();
  Outcome Wait() const { return process_->Wait(); }
  pid_t pid() const { return process_->pid(); }

  Argv Command() const;
  Argv LoadCommand(int seconds, int clients) const;

  // Commands that send something to the server and print its answer.
  Argv SqlClient(const std::string& statements) const;
  Argv RedisClient(const Argv& request, const std::string& program = "redis-cli") const;
  // Runs the statements and returns their rows.
  std::string Sql(const std::string& statements) const;

 private:
  Argv Workload(const std::string& verb, const Argv& arguments) const;
  std::string OutputOf(const Process& step) const;
  std::string OutputOf(const Argv& step) const;
  [[noreturn]] void Fail(const std::string& what, const Outcome& outcome) const;

  const Workspace& space_;
  const std::string load_;
  const std::string directory_;
  const std::string port_;
  std::optional<Process> process_;
};

}  // namespace samerun
