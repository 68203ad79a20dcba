#include "supervisor/live/launch.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "enforce/shared/descriptor_limit.h"
#include "schedstore/support/descriptors.h"
#include "schedstore/support/printable.h"
#include "supervisor/live/find_program.h"
#include "supervisor/live/live_session.h"
#include "supervisor/trace/filter.h"
#include "supervisor/trace/x86_64/this_cpu.h"

namespace samerun {
namespace {

// What the guest inherits from whoever started us.
Setup InheritedSetup(const LiveOptions& options) {
  Setup setup{};
  setup.pid = getpid();
  setup.uid = static_cast<int>(getuid());
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, nullptr, &setup.signal_mask, sizeof(SignalSet));
  for (int signal = 1; signal <= kMaxSignal; ++signal) {
    SignalAction action{};
    syscall(SYS_rt_sigaction, signal, nullptr, &action, sizeof(SignalSet));
    if (action.handler == SignalAction::kIgnore) setup.ignored_signals |= SignalBit(signal);
  }
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const unsigned fd = std::stoul(entry.path().filename());
    if (fd < 64 * setup.open_descriptors.size() && fcntl(static_cast<int>(fd), F_GETFD) == 0) {
      setup.open_descriptors[fd / 64] |= 1UL << fd % 64;
    }
  }
  setup.window_size = std::min<std::uint64_t>(options.window_size, kMaxDescriptors);
  setup.window_timeout = options.window_timeout.count();
  setup.portable = options.portable;
  setup.vector_state = AvailableVectorState(options.portable);
  setup.chaos = options.chaos;
  setup.chaos_strategy = options.chaos_strategy;
  setup.chaos_seed = options.chaos_seed;
  return setup;
}

// Just past the usual limit on descriptors, so that the guest has all those below it. Where the
// hard limit forbids that, the highest free numbers. Leaves the soft limit raised.
void PlaceOwnDescriptors(const std::array<int, kOwnFdCount>& sources, rlimit limit, Setup& setup) {
  constexpr rlim_t kEnd = kUsualDescriptorLimit + kOwnFdCount;
  // A replay needs as many again, for a moment.
  const bool past = limit.rlim_max >= kEnd + kOwnFdCount;
  int fd = static_cast<int>(past ? kEnd : std::min<rlim_t>(limit.rlim_cur, kUsualDescriptorLimit));
  limit.rlim_cur = std::max<rlim_t>(limit.rlim_cur, fd);
  setrlimit(RLIMIT_NOFILE, &limit);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    while (--fd > STDERR_FILENO && fcntl(fd, F_GETFD) >= 0) {
    }
    if (fd <= STDERR_FILENO) {
      throw UserError(Cause{"too few descriptors are free"},
                      Remedy{"raise the limit with ulimit -n"});
    }
    setup.own_fds[i] = CheckCall(dup2(sources[i], fd), "dup2");
  }
}

// Nothing that is sent to the guest's group, terminal or unit may end the supervisor, since the
// guest would die with it.
void Detach(const Setup& setup, int link, int kept) {
  setsid();
  for (int number = 1; number <= kMaxSignal; ++number) {
    if (number != SIGCHLD && DefaultActionOf(number) != DefaultAction::kCore)
      signal(number, SIG_IGN);
  }
  const UniqueFd null(open("/dev/null", O_RDWR));
  std::vector<int> inherited;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    inherited.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : inherited) {
    if (fd < STDERR_FILENO) {
      dup2(null.get(), fd);
    } else if (fd != STDERR_FILENO && fd != link && fd != kept && fd != null.get() &&
               std::ranges::count(setup.own_fds, fd) == 0) {
      close(fd);
    }
  }
  // Each guest process takes three descriptors here.
  RaiseDescriptorLimit();
}

template <typename T>
bool Exchange(int link, const T& mine, T& theirs) {
  send(link, &mine, sizeof mine, MSG_NOSIGNAL);
  return TEMP_FAILURE_RETRY(recv(link, &theirs, sizeof theirs, MSG_WAITALL)) == sizeof theirs;
}

[[noreturn]] void Supervise(World& world, const LiveOptions& options, const std::string& program,
                            UniqueFd link) {
  const Setup& setup = world.setup;
  std::optional<Supervisor> supervisor;
  std::unique_ptr<LiveSession> session;
  try {
    Detach(setup, link.get(), options.before_detaching ? options.before_detaching() : -1);
    supervisor.emplace(world, setup.own_fds[kDoorbellFd]);
    if (pid_t ready = 0; !Exchange(link.get(), getpid(), ready)) _exit(0);
    supervisor->Attach(setup.pid);
    try {
      session = options.make_session ? options.make_session(*supervisor, program)
                                     : std::make_unique<LiveSession>(*supervisor, options, program,
                                                                     setup.own_fds[kEpollFd]);
    } catch (...) {
      supervisor->Release();
      throw;
    }
    if (options.on_start) options.on_start();
    send(link.get(), &setup.pid, sizeof setup.pid, MSG_NOSIGNAL);
    link = {};
    supervisor->Run(*session);
  } catch (const std::exception& error) {
    Say(error.what());
    if (session) session->Abandon(error.what());
    if (session) supervisor->ExitGuest(kOwnFailureStatus);
  }
  _exit(0);
}

// False if the supervisor could not start; it has said why.
bool StartSupervisor(World& world, const LiveOptions& options, const std::string& program) {
  std::array<int, 2> ends{};
  CheckCall(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  const UniqueFd link(ends[0]);
  UniqueFd far_end(ends[1]);
  // The guest must not find the supervisor among its children, nor a SIGCHLD from the go-between.
  // An orphan would come back to the first process of a container, so there it stays a child, of
  // the kind that wait() passes over.
  const auto between = static_cast<pid_t>(CheckCall(syscall(SYS_clone, 0, 0, 0, 0, 0), "clone"));
  const bool stays = world.setup.pid == 1;
  if (between == 0) {
    if (stays || fork() == 0) Supervise(world, options, program, std::move(far_end));
    _exit(0);
  }
  far_end = {};
  if (!stays) TEMP_FAILURE_RETRY(waitpid(between, nullptr, __WALL));
  pid_t supervisor = 0;
  if (TEMP_FAILURE_RETRY(recv(link.get(), &supervisor, sizeof supervisor, MSG_WAITALL)) !=
      sizeof supervisor)
    return false;
  prctl(PR_SET_PTRACER, supervisor, 0, 0, 0);  // For Yama; fails harmlessly without it.
  pid_t attached = 0;
  return Exchange(link.get(), supervisor, attached);
}

// Once the filter is in place, nothing here may make a syscall but through the gate.
[[noreturn]] void ExecGuest(const std::string& program, const std::vector<std::string>& command) {
  std::vector<const char*> arguments{"sh"};
  for (const std::string& argument : command) arguments.push_back(argument.c_str());
  arguments.push_back(nullptr);
  const std::string shown = Printable(program);
  std::array<char, 8192> message{};
  if (!InstallFilter(GateFilter())) {
    Say("seccomp is forbidden here: " + ErrnoText() +
        "; run `samerun doctor` to see how to allow it");
    _exit(kOwnFailureStatus);
  }
  long error = -GateCall(SYS_execve, program.c_str(), &arguments[1], environ);
  if (error == ENOEXEC) {
    arguments[1] = program.c_str();  // As execvp does, take it for a shell script.
    error = -GateCall(SYS_execve, "/bin/sh", arguments.data(), environ);
  }
  const int length =
      std::snprintf(message.data(), message.size(), "samerun: cannot run %.4096s: %s; %s\n",
                    shown.c_str(), strerrordesc_np(static_cast<int>(error)),
                    error == ENOENT ? "install its interpreter or dynamic loader"
                                    : "check the file and its permissions");
  const auto number = [](long value) { return reinterpret_cast<const void*>(value); };
  GateCall(SYS_write, number(STDERR_FILENO), message.data(), number(length));
  for (;;) GateCall(SYS_exit_group, number(error == ENOENT ? kNotFound : kNotExecutable));
}

}  // namespace

int Launch(const LiveOptions& options) {
  CheckMachine();
  const std::string program = FindProgram(options.command.at(0));
  Setup setup = InheritedSetup(options);
  // Our own descriptors must not take the place of a standard one that is closed.
  std::vector<UniqueFd> placeholders;
  while (placeholders.empty() || placeholders.back().get() <= STDERR_FILENO) {
    placeholders.emplace_back(CheckCall(open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null"));
  }
  const SharedWorld world;
  const UniqueFd image = CreateAgentImage();
  const UniqueFd epoll(CheckCall(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
  const UniqueFd doorbell(CheckCall(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  epoll_event ring{EPOLLIN | EPOLLET, {.u64 = 0}};
  CheckCall(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, doorbell.get(), &ring), "epoll_ctl");
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  // The last two hold the numbers that a replay uses.
  PlaceOwnDescriptors(
      {image.get(), world.fd(), epoll.get(), doorbell.get(), image.get(), image.get()}, limit,
      setup);
  world->setup = setup;
  if (options.prepare) options.prepare(*world);
  setrlimit(RLIMIT_NOFILE, &limit);
  MapGate(image.get());
  if (!options.randomize_addresses &&
      personality(personality(0xffffffff) | ADDR_NO_RANDOMIZE) < 0) {
    throw UserError(Cause{"cannot turn address randomization off: " + ErrnoText()},
                    Remedy{"allow the personality syscall, or pass --randomize-addresses"});
  }
  if (!StartSupervisor(*world, options, std::filesystem::canonical(program)))
    return kOwnFailureStatus;
  ExecGuest(program, options.command);
}

}  // namespace samerun
