#include "supervisor/gdb/debug.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <functional>

#include "schedstore/support/descriptors.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/gdb/program.h"
#include "supervisor/gdb/server.h"

namespace samerun {
namespace {

// For gdb, before the user's own commands. The hooks end the effects of a call with its command.
constexpr std::string_view kCommands = R"(set remotetimeout unlimited
set breakpoint pending on
define goto-window
monitor goto $arg0
continue
end
document goto-window
Go to the start of a window of the recording, forwards or backwards.
end
define hookpost-print
if $_thread != 0
monitor undo
end
end
define hookpost-call
if $_thread != 0
monitor undo
end
end
)";

// Becomes readable on a signal to end, so that the server leaves nothing behind.
UniqueFd WatchForQuit() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&set, signal);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  return UniqueFd(CheckCall(signalfd(-1, &set, SFD_CLOEXEC), "signalfd"));
}

bool IsReadable(int fd) {
  pollfd file{fd, POLLIN, 0};
  return poll(&file, 1, 0) > 0;
}

bool IsNamed(Machine& machine, const std::string& name) {
  const Thread& thread = machine.state().threads[machine.state().current_slot];
  const std::filesystem::path path = Program(machine.holder()).path();
  return name == path || name == path.filename() ||
         name == std::string(thread.name.data(), strnlen(thread.name.data(), thread.name.size()));
}

void FindProcess(Machine& machine, const std::string& process) {
  int pid = 0;
  const char* const end = process.data() + process.size();
  if (std::from_chars(process.data(), end, pid).ptr != end) pid = 0;
  const State& state = machine.state();
  while (pid != 0 ? state.processes[machine.holder().slot()].pid != pid
                  : !IsNamed(machine, process)) {
    machine.Run({.stretch = {.pid = pid}});
    if (machine.ending()) {
      throw UserError(Cause{"the recording has no process " + Printable(process)},
                      Remedy{"give a pid as it was when recording, or the name of a program"});
    }
  }
}

// Runs to the start of the process with this pid or program name, or else of the first.
void ChooseProcess(Machine& machine, const std::string& process) {
  machine.Start();
  if (!process.empty()) FindProcess(machine, process);
  // A snapshot starts in whichever process held the turn.
  const Report& failure = machine.progress().report;
  const auto failed = std::ranges::find(failure.threads, failure.thread, &ThreadReport::id);
  if (process.empty() && machine.origin() && failed != failure.threads.end()) {
    FindProcess(machine, std::to_string(failed->pid));
  }
  machine.Focus();
}

void GoToStart(Machine& machine, Timeline& timeline, std::optional<std::uint64_t> window) {
  if (window) {
    while (timeline.GoToWindow(*window).kind == Event::kExec) {
    }
    if (machine.state().admissions >= *window) return;
    throw UserError(Cause{fmt::format("the process ends in window {}, before window {}",
                                      machine.state().admissions, *window)},
                    Remedy{"give an earlier window, or choose another process with --process"});
  }
  // At the program's own entry, gdb finds its libraries loaded.
  if (machine.pc() != Program(machine.focus()).interpreter_entry()) return;
  const std::uint64_t entry = Program(machine.focus()).entry();
  const Event event = timeline.Continue({BreakpointAt(machine.focus(), entry)});
  if (event.kind == Event::kEnding) timeline.GoToBeginning();
}

void MentionCrashElsewhere(const Machine& machine) {
  const Report& report = machine.progress().report;
  for (const ThreadReport& thread : report.threads) {
    if (thread.id != report.thread || thread.pid == machine.pid()) continue;
    Say(fmt::format("another process fails in this recording; debug that with --process {}",
                    thread.pid));
  }
}

// `connect` is called once the replay stands at its start, and gives gdb's socket.
void RunServer(const DebugOptions& options, const std::function<UniqueFd(int quit)>& connect) {
  const UniqueFd quit = WatchForQuit();
  // Each process of each checkpoint takes a few descriptors.
  RaiseDescriptorLimit();
  try {
    Machine machine({.recording = options.recording, .show_progress = false});
    machine.SetPoll(
        [&quit]() -> bool { return IsReadable(quit.get()) ? throw Disconnected() : false; });
    ChooseProcess(machine, options.process);
    Timeline timeline(machine, options.forget ? "" : options.recording);
    GoToStart(machine, timeline, options.window);
    MentionCrashElsewhere(machine);
    Connection connection(connect(quit.get()), quit.get());
    GdbServer(machine, timeline, connection).Serve();
  } catch (const Disconnected&) {
    return;
  }
}

UniqueFd Accept(const UniqueFd& listener, int quit) {
  std::array<pollfd, 2> files{{{listener.get(), POLLIN, 0}, {quit, POLLIN, 0}}};
  while (poll(files.data(), files.size(), -1) < 0) {
  }
  if (files[1].revents != 0) throw Disconnected();
  return UniqueFd(CheckCall(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
}

// Runs `body` in a child that ends with this process.
pid_t Spawn(const std::function<void()>& body) {
  const pid_t pid = CheckCall(fork(), "fork");
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  try {
    body();
  } catch (const std::exception& error) {
    Say(error.what());
    _exit(kOwnFailureStatus);
  }
  _exit(0);
}

int Collect(pid_t pid) {
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

[[noreturn]] void ExecGdb(const std::string& socket, const std::vector<std::string>& arguments) {
  const int commands = CheckCall(memfd_create("samerun-gdb", 0), "memfd_create");
  CheckCall(write(commands, kCommands.data(), kCommands.size()), "write");
  const std::string script = fmt::format("/proc/self/fd/{}", commands);
  // gdb would announce each place in which it looks for a library's symbols.
  const std::string target = fmt::format(
      "pipe target remote {} | sed '/^Reading /d; /^warning: File transfers/d'", socket);
  std::vector<const char*> words{"gdb", "-q", "-ix", script.c_str(), "-ex", target.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execvp(words[0], const_cast<char* const*>(words.data()));
  throw UserError(Cause{"cannot start gdb: " + ErrnoText()}, Remedy{"install the package gdb"});
}

}  // namespace

int DebugWithGdb(const DebugOptions& options, const std::vector<std::string>& gdb_arguments) {
  // No other user can connect to a socket whose name is gone; gdb reaches it through `name`.
  std::string folder = (std::filesystem::temp_directory_path() / "samerun-gdb-XXXXXX").string();
  if (mkdtemp(folder.data()) == nullptr) {
    throw UserError(Cause{fmt::format("cannot make {}: {}", folder, ErrnoText())},
                    Remedy{"set TMPDIR to a folder that you can write to"});
  }
  const UniqueFd place(open(folder.c_str(), O_PATH | O_CLOEXEC));
  sockaddr_un address{AF_UNIX, {}};
  fmt::format_to(address.sun_path, "/proc/self/fd/{}/socket", place.get());
  UniqueFd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int bound = bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address);
  const UniqueFd name(open(address.sun_path, O_PATH));
  std::filesystem::remove_all(folder);
  CheckCall(bound, "bind");
  CheckCall(listen(listener.get(), 1), "listen");

  std::array<int, 2> ends{};
  CheckCall(pipe2(ends.data(), O_CLOEXEC), "pipe");
  const UniqueFd ready(ends[0]);
  UniqueFd tell(ends[1]);
  // The server is a process of its own, since a supervisor collects all of its children.
  const pid_t server = Spawn([&] {
    setsid();  // The terminal's Ctrl-C is for gdb.
    RunServer(options, [&](int quit) {
      CheckCall(write(tell.get(), "", 1), "write");
      return Accept(listener, quit);
    });
  });
  tell = {};
  listener = {};
  if (char byte = 0; read(ready.get(), &byte, 1) != 1) return Collect(server);
  const pid_t gdb =
      Spawn([&] { ExecGdb(fmt::format("/proc/self/fd/{}", name.get()), gdb_arguments); });
  signal(SIGINT, SIG_IGN);
  signal(SIGQUIT, SIG_IGN);
  const int status = Collect(gdb);
  kill(server, SIGTERM);
  const int server_status = Collect(server);
  return server_status != 0 ? W_EXITCODE(kOwnFailureStatus, 0) : status;
}

void DebugOnPort(const DebugOptions& options, std::uint16_t port) {
  UniqueFd listener(CheckCall(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const int on = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  if (bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      listen(listener.get(), 1) != 0) {
    throw UserError(Cause{fmt::format("cannot listen on port {}: {}", port, ErrnoText())},
                    Remedy{"choose another port, or 0 for any free one"});
  }
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  RunServer(options, [&](int quit) {
    Say(fmt::format("waiting for gdb: target remote 127.0.0.1:{}", ntohs(address.sin_port)));
    return Accept(std::exchange(listener, {}), quit);
  });
}

}  // namespace samerun
