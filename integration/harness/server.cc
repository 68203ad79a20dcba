#include "integration/harness/server.h"

#include <csignal>
#include <sstream>
#include <stdexcept>

#include "integration/harness/machine.h"
#include "integration/harness/paths.h"

namespace samerun {
namespace {

constexpr auto kPatience = std::chrono::seconds(120);

Launch StepLaunch() {
  return {.environment = {{"WORKLOAD_CACHE", BuildPath("workload-cache")}}, .deadline = kPatience};
}

}  // namespace

bool Server::Installed(const std::string& load) {
  return !load.starts_with("mysql-") || getenv("MYSQL_HOME") != nullptr;
}

Server::Server(const Workspace& space, std::string load)
    : space_(space),
      load_(std::move(load)),
      directory_(space.Path("server")),
      port_(std::to_string(FreePort())) {
  OutputOf(Workload("prepare", {directory_}));
}

Argv Server::Command() const { return Lines(OutputOf(Workload("command", {directory_, port_}))); }

Argv Server::LoadCommand(int seconds, int clients) const {
  return Workload("load", {port_, std::to_string(seconds), std::to_string(clients)});
}

void Server::Start(const Argv& wrapper, const Argv& server_flags) {
  process_.emplace(wrapper + Command() + server_flags, space_.Inside({.deadline = kPatience}));
  const Process waiter(Workload("wait", {port_}), StepLaunch());
  (void)Eventually([&] { return !waiter.Running() || !process_->Running(); }, kPatience);
  if (!process_->Running()) Fail("it ended while starting", process_->Wait());
  OutputOf(waiter);
}

LoadResult Server::Load(int seconds, int clients) const {
  std::istringstream report(OutputOf(LoadCommand(seconds, clients)));
  LoadResult result;
  std::string p99;
  report >> result.requests_per_second >> p99 >> result.errors;
  return result;
}

Outcome Server::Stop() {
  OutputOf(Workload("stop", {directory_, port_, std::to_string(process_->pid())}));
  return process_->Wait();
}

Outcome Server::Kill() {
  process_->Signal(SIGKILL);
  return process_->Wait();
}

Argv Server::SqlClient(const std::string& statements) const {
  return Argv{"mariadb", "--no-defaults", "-h", "127.0.0.1", "-P", port_, "-usbtest", "sbtest"} +
         Argv{"--batch", "--skip-column-names", "--unbuffered", "-e", statements};
}

Argv Server::RedisClient(const Argv& request, const std::string& program) const {
  return Argv{program, "-h", "127.0.0.1", "-p", port_} + request;
}

std::string Server::Sql(const std::string& statements) const {
  return OutputOf(SqlClient(statements));
}

Argv Server::Workload(const std::string& verb, const Argv& arguments) const {
  return Argv{SourcePath("bench/workload"), verb, load_} + arguments;
}

std::string Server::OutputOf(const Process& step) const {
  const Outcome outcome = step.Wait();
  if (outcome.status != 0) Fail("a step failed", outcome);
  return outcome.out;
}

std::string Server::OutputOf(const Argv& step) const {
  return OutputOf(Process(step, StepLaunch()));
}

void Server::Fail(const std::string& what, const Outcome& outcome) const {
  std::ostringstream message;
  message << load_ << ": " << what << ": " << outcome;
  if (process_) message << "--- the server's stderr\n" << process_->Err();
  message << "--- its log\n" << RunNatively({"tail", "-n", "20", directory_ + "/error.log"}).out;
  throw std::runtime_error(message.str());
}

}  // namespace samerun
