#include "cli/interrupt_watch.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "schedstore/support/error.h"

namespace samerun {
namespace {

// Starts with every signal blocked. Its death closes the link.
[[noreturn]] void Watch(int link) {
  dup2(link, STDIN_FILENO);
  close_range(STDIN_FILENO + 1, ~0U, 0);
  char byte = 0;
  if (read(STDIN_FILENO, &byte, 1) == 1) {
    sigset_t endings;
    sigemptyset(&endings);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&endings, signal);
    for (const timespec now{}; sigtimedwait(&endings, nullptr, &now) > 0;) {
    }
    sigprocmask(SIG_UNBLOCK, &endings, nullptr);
    while (read(STDIN_FILENO, &byte, 1) > 0) {
    }
  }
  _exit(0);
}

}  // namespace

void InterruptWatch::Start() {
  std::array<int, 2> ends{};
  CheckCall(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  link_ = UniqueFd(ends[0]);
  const UniqueFd far_end(ends[1]);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  const pid_t child = fork();
  if (child == 0) Watch(far_end.get());
  sigprocmask(SIG_SETMASK, &before, nullptr);
  CheckCall(child, "fork");
}

void InterruptWatch::Arm() const { send(link_.get(), "", 1, MSG_NOSIGNAL); }

}  // namespace samerun
