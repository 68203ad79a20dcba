#include "cli/trial/processes.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <thread>

#include "schedstore/support/error.h"
#include "schedstore/support/unique_fd.h"

namespace samerun::trial {
namespace {

using Clock = std::chrono::steady_clock;

bool Redirect(int target, const std::string& path, int flags) {
  const int fd = open(path.c_str(), flags, 0600);
  return fd == target || (fd >= 0 && dup2(fd, target) == target && close(fd) == 0);
}

bool PinToCurrentCore() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  return sched_setaffinity(0, sizeof cores, &cores) == 0;
}

// Returns only on failure, with errno set.
void Exec(const Launch& launch) {
  constexpr int kWrite = O_WRONLY | O_CREAT | O_TRUNC;
  if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 ||
      !Redirect(STDIN_FILENO, "/dev/null", O_RDONLY) ||
      !Redirect(STDOUT_FILENO, launch.log.string() + ".out", kWrite) ||
      !Redirect(STDERR_FILENO, launch.log.string() + ".err", kWrite) ||
      (launch.one_core && !PinToCurrentCore())) {
    return;
  }
  for (const auto& [name, value] : launch.env) setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = launch.command;
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  execvp(argv[0], argv.data());
}

}  // namespace

Processes::Processes() : inherited_(Children()) {
  CheckCall(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
  sigemptyset(&awaited_);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM}) sigaddset(&awaited_, number);
  struct sigaction action {};
  sigaction(SIGHUP, nullptr, &action);
  if (action.sa_handler != SIG_IGN) sigaddset(&awaited_, SIGHUP);  // Respects nohup.
  action.sa_handler = SIG_DFL;  // Were SIGCHLD ignored, the kernel would discard exit statuses.
  sigaction(SIGCHLD, &action, nullptr);
  sigprocmask(SIG_BLOCK, &awaited_, &old_mask_);
}

Processes::~Processes() {
  KillAll();
  sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
  prctl(PR_SET_CHILD_SUBREAPER, 0);
}

pid_t Processes::Start(const Launch& launch) {
  std::array<int, 2> ends{};
  CheckCall(pipe2(ends.data(), O_CLOEXEC), "pipe");
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  const pid_t pid = CheckCall(fork(), "fork");
  int error = 0;
  if (pid == 0) {
    sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
    Exec(launch);
    error = errno;
    _exit(write(writer.get(), &error, sizeof error) < 0 ? kOwnFailureStatus : 127);
  }
  writer = UniqueFd();
  statuses_.erase(pid);
  if (read(reader.get(), &error, sizeof error) > 0) {
    throw UserError(Cause{fmt::format("cannot run {}: {}", launch.command[0], ErrnoText(error))},
                    Remedy{"check the key 'command'; paths start from the current folder"});
  }
  return pid;
}

// Returns whether any child is left.
bool Processes::Reap() {
  int status = 0;
  pid_t pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG)) > 0) statuses_[pid] = status;
  return pid == 0;
}

bool Processes::WaitForAny(std::initializer_list<pid_t> pids, Deadline deadline) {
  for (;;) {
    Reap();
    const bool ended =
        std::ranges::any_of(pids, [&](pid_t pid) { return statuses_.contains(pid); });
    const std::int64_t left = ended ? 0 : std::max((deadline - Clock::now()).count(), 0L);
    const timespec timeout{left / std::nano::den, left % std::nano::den};
    const int number = sigtimedwait(&awaited_, nullptr, &timeout);
    if (number > 0 && number != SIGCHLD) throw Interrupted(number);
    if (left == 0) return ended;
  }
}

std::optional<int> Processes::Status(pid_t pid) const {
  const auto found = statuses_.find(pid);
  return found == statuses_.end() ? std::nullopt : std::optional(found->second);
}

std::set<pid_t> Processes::Children() {
  // /proc/PID/task/TID/children is an optional kernel feature, so ask every process instead.
  std::set<pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    std::string stat;
    std::getline(std::ifstream(entry.path() / "stat"), stat, '\0');
    std::istringstream after_name(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (after_name >> state >> parent && parent == getpid()) children.insert(std::stoi(name));
  }
  return children;
}

void Processes::KillAllBut(const std::set<pid_t>& spared) {
  // Each round makes orphans of the next generation, which we adopt. Only an unreaped child is
  // ever signalled, so its pid cannot have passed to a stranger.
  const Deadline deadline = Clock::now() + std::chrono::seconds(30);
  while (Reap()) {
    bool killed = false;
    for (const pid_t child : Children()) {
      if (!spared.contains(child) && kill(child, SIGKILL) == 0) killed = true;
    }
    if (!killed) return;
    if (Clock::now() > deadline) {
      Say("a process of the trial does not die; later runs may be disturbed");
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Processes::KillAll() {
  KillAllBut(inherited_);
  statuses_.clear();
}

}  // namespace samerun::trial
