#include "integration/harness/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <sstream>

#include "schedstore/support/error.h"

namespace samerun {
namespace {

UniqueFd NewCapture() {
  UniqueFd file(CheckCall(memfd_create("capture", MFD_CLOEXEC), "memfd_create"));
  CheckCall(fcntl(file.get(), F_SETFL, O_APPEND), "fcntl");
  return file;
}

std::string ReadCapture(const UniqueFd& file) {
  std::string text;
  char buffer[1 << 16];
  while (const ssize_t size = CheckCall(
             pread(file.get(), buffer, sizeof buffer, static_cast<off_t>(text.size())), "pread")) {
    text.append(buffer, size);
  }
  return text;
}

UniqueFd FilledPipe(const std::string& content) {
  int ends[2];
  CheckCall(pipe2(ends, O_CLOEXEC), "pipe2");
  UniqueFd reader(ends[0]);
  const UniqueFd writer(ends[1]);
  if (!content.empty()) {
    CheckCall(fcntl(writer.get(), F_SETPIPE_SZ, static_cast<int>(content.size())), "input size");
    CheckCall(write(writer.get(), content.data(), content.size()), "write");
  }
  return reader;
}

bool PinTo(int index) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return false;
  index %= CPU_COUNT(&cores);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && index-- != 0) CPU_CLR(core, &cores);
  }
  return sched_setaffinity(0, sizeof cores, &cores) == 0;
}

// Gives the command the same surroundings however the tests were started.
[[noreturn]] void Become(const Argv& argv, const Launch& launch) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  close_range(3, ~0U, 0);
  const rlimit no_core_files{};
  setrlimit(RLIMIT_CORE, &no_core_files);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
  for (const auto& [name, value] : launch.environment) setenv(name.c_str(), value.c_str(), 1);

  std::vector<char*> pointers;
  for (const std::string& argument : argv) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  if ((!launch.core || PinTo(*launch.core)) &&
      (launch.directory.empty() || chdir(launch.directory.c_str()) == 0)) {
    execvp(pointers[0], pointers.data());
  }
  dprintf(STDERR_FILENO, "harness: cannot start %s: %m\n", pointers[0]);
  _exit(124);
}

// Leaves an ended process unreaped, so that its pid and group cannot go to a stranger.
std::optional<siginfo_t> Ending(pid_t pid) {
  siginfo_t info{};
  CheckCall(waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT), "waitid");
  if (info.si_pid == 0) return std::nullopt;
  return info;
}

std::string Tail(const std::string& text) {
  constexpr std::size_t kShown = 4000;
  return text.size() <= kShown ? text : "..." + text.substr(text.size() - kShown);
}

}  // namespace

Argv operator+(Argv left, const Argv& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << (outcome.timed_out ? "timed out" : "status " + std::to_string(outcome.status))
                << "\n--- stdout\n"
                << Tail(outcome.out) << "--- stderr\n"
                << Tail(outcome.err);
}

Process::Process(const Argv& argv, const Launch& launch)
    : out_(NewCapture()), err_(NewCapture()), deadline_(launch.deadline) {
  const UniqueFd in = FilledPipe(launch.input);
  pid_ = CheckCall(fork(), "fork");
  if (pid_ == 0) {
    dup2(in.get(), STDIN_FILENO);
    dup2(out_.get(), STDOUT_FILENO);
    dup2(err_.get(), STDERR_FILENO);
    Become(argv, launch);
  }
  setpgid(pid_, pid_);  // Here too, in case we kill the group before the child runs.
}

Process::~Process() {
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  // A tracer that hangs keeps its tracee from being reaped.
  (void)Eventually([&] { return waitpid(pid_, nullptr, WNOHANG) != 0; }, std::chrono::seconds(5));
}

bool Process::Running() const { return !Ending(pid_); }
void Process::Signal(int signal) const { CheckCall(kill(pid_, signal), "kill"); }
std::string Process::Out() const { return ReadCapture(out_); }
std::string Process::Err() const { return ReadCapture(err_); }

bool Process::WaitForOutput(const std::string& text) const {
  const auto written = [&] { return Out().find(text) != std::string::npos; };
  return Eventually([&] { return written() || !Running(); }, deadline_) && written();
}

Outcome Process::Wait() const {
  Outcome outcome;
  outcome.pid = pid_;
  std::optional<siginfo_t> ending;
  if (Eventually([&] { return (ending = Ending(pid_)).has_value(); }, deadline_)) {
    outcome.signal = ending->si_code == CLD_EXITED ? 0 : ending->si_status;
    outcome.status = outcome.signal != 0 ? 128 + outcome.signal : ending->si_status;
  } else {
    outcome.timed_out = true;
    kill(-pid_, SIGKILL);
  }
  outcome.out = Out();
  outcome.err = Err();
  return outcome;
}

Outcome RunNatively(const Argv& argv, const Launch& launch) { return Process(argv, launch).Wait(); }

std::vector<std::string> Lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

bool Eventually(const std::function<bool()>& condition, std::chrono::milliseconds deadline) {
  const auto end = std::chrono::steady_clock::now() + deadline;
  for (useconds_t pause = 200; !condition(); pause = std::min(pause + pause / 4, 20'000U)) {
    if (std::chrono::steady_clock::now() > end) return false;
    usleep(pause);
  }
  return true;
}

}  // namespace samerun
