// slow_fsync MILLISECONDS COMMAND...
//
// Becomes COMMAND on what seems a slower disk: each fsync and fdatasync of it and its descendants
// first waits in the kernel for that long. Calls wait side by side. A seccomp notification does the
// holding, so it makes no difference who issues the call, or how.
#include <poll.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <chrono>
#include <cstring>
#include <deque>

#include "schedstore/support/error.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {
namespace {

using Clock = std::chrono::steady_clock;

int InterceptSyncs() {
  const auto check = [](int result) {
    if (result < 0) throw std::system_error(-result, std::generic_category(), "seccomp");
    return result;
  };
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  for (const int call : {SYS_fsync, SYS_fdatasync}) {
    check(seccomp_rule_add(filter, SCMP_ACT_NOTIFY, call, 0));
  }
  check(seccomp_load(filter));
  return check(seccomp_notify_fd(filter));
}

// Returns when no process uses the filter any more.
void DelaySyncs(int listener, Clock::duration delay) {
  struct Held {
    std::uint64_t id;
    Clock::time_point until;
  };
  std::deque<Held> held;
  for (pollfd watched{listener, POLLIN, 0}; (watched.revents & (POLLHUP | POLLNVAL)) == 0;) {
    const auto now = Clock::now();
    for (; !held.empty() && held.front().until <= now; held.pop_front()) {
      seccomp_notif_resp release{held.front().id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &release);  // Fails if the caller has died.
    }
    const long wait = held.empty() ? 0 : (held.front().until - now).count();
    const timespec timeout{wait / std::nano::den, wait % std::nano::den};
    ppoll(&watched, 1, held.empty() ? nullptr : &timeout, nullptr);
    seccomp_notif call{};
    if ((watched.revents & POLLIN) != 0 && ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) {
      held.push_back({call.id, Clock::now() + delay});
    }
  }
}

// Sends `fd` with sendmsg, or, given -1, receives one.
int PassDescriptor(int socket, int fd) {
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
  char byte = 0;
  iovec payload{&byte, 1};
  msghdr message{nullptr, 0, &payload, 1, control, sizeof control, 0};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  CheckCall(fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0), "SCM_RIGHTS");
  std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
  return fd;
}

// The process that holds the calls is forked before the filter exists, so that it sees the filter's
// last user go, and forked twice, so that the command has no child that it does not know.
void SlowDownSyncs(Clock::duration delay) {
  int ends[2];
  CheckCall(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "socketpair");
  const UniqueFd ours(ends[0]), theirs(ends[1]);
  if (const pid_t child = CheckCall(fork(), "fork"); child != 0) {
    waitpid(child, nullptr, 0);
    const UniqueFd listener(InterceptSyncs());
    PassDescriptor(ours.get(), listener.get());
    return;
  }
  close(ours.get());
  setsid();
  if (CheckCall(fork(), "fork") == 0) {
    const int listener = PassDescriptor(theirs.get(), -1);
    if (listener >= 0) DelaySyncs(listener, delay);
  }
  _exit(0);
}

}  // namespace
}  // namespace samerun

int main(int argc, char** argv) try {
  const int delay = argc > 2 ? std::atoi(argv[1]) : 0;
  if (delay <= 0) throw std::runtime_error("usage: slow_fsync MILLISECONDS COMMAND...");
  samerun::SlowDownSyncs(std::chrono::milliseconds(delay));
  return samerun::CheckCall(execvp(argv[2], argv + 2), argv[2]);
} catch (const std::exception& error) {
  samerun::Say(error.what());
  return samerun::kOwnFailureStatus;
}
