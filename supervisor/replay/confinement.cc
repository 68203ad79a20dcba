#include "supervisor/replay/confinement.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "schedstore/support/descriptors.h"
#include "schedstore/support/error.h"
#include "supervisor/trace/filter.h"
#include "supervisor/trace/shared_world.h"

namespace samerun {

void ConfineAndExec(const Setup& setup, const std::array<int, kOwnFdCount>& sources,
                    bool show_output) {
  RaiseDescriptorLimit();
  const int highest = std::ranges::max(setup.own_fds);
  std::array<int, kOwnFdCount> moved{};
  for (int i = 0; i < kOwnFdCount; ++i)
    moved[i] = CheckCall(fcntl(sources[i], F_DUPFD, highest + 1), "fcntl");
  for (int i = 0; i < kOwnFdCount; ++i) CheckCall(dup2(moved[i], setup.own_fds[i]), "dup2");
  MapGate(setup.own_fds[kImageFd]);
  const Filter confinement = ConfinementFilter();
  const Filter gate = GateFilter();
  // Where the system allows it, root's capabilities and the network go too.
  unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWIPC);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  signal(SIGCHLD, SIG_IGN);  // Nobody waits for a replayed child.
  signal(SIGPIPE, SIG_IGN);
  for (int fd = 0; fd <= highest; ++fd) {
    const bool is_stream = fd == STDOUT_FILENO || fd == STDERR_FILENO;
    if (std::ranges::count(setup.own_fds, fd) == 0 && !(is_stream && show_output)) close(fd);
  }
  close_range(highest + 1, ~0U, 0);
  const std::array<const char*, 2> arguments{"samerun", nullptr};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && InstallFilter(confinement) &&
      InstallFilter(gate)) {
    GateCall(SYS_execveat, reinterpret_cast<void*>(static_cast<long>(setup.own_fds[kStubFd])), "",
             arguments.data(), nullptr, AT_EMPTY_PATH);
  }
  for (;;) GateCall(SYS_exit_group, nullptr);
}

}  // namespace samerun
