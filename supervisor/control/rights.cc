#include "supervisor/control/rights.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <mutex>
#include <sstream>

#include "schedstore/support/error.h"
#include "supervisor/control/channel.h"

namespace samerun {
namespace {

struct Identity {
  uid_t user;
  gid_t group;
  std::vector<gid_t> groups;
};

std::vector<unsigned> NumbersOf(pid_t pid, const char* field) {
  std::istringstream text(StatusField(pid, field));
  return {std::istream_iterator<unsigned>(text), {}};
}

// Empty if the process is root, or can become root again.
std::optional<Identity> LastingIdentity(pid_t pid) {
  const std::vector<unsigned> users = NumbersOf(pid, "Uid");
  if (users.empty() || users[0] == 0 || std::ranges::count(users, users[0]) != std::ssize(users)) {
    return std::nullopt;
  }
  const std::uint64_t permitted = std::stoull("0" + StatusField(pid, "CapPrm"), nullptr, 16);
  const std::vector<unsigned> group = NumbersOf(pid, "Gid");
  if ((permitted >> CAP_SETUID & 1) != 0 || group.empty()) return std::nullopt;
  return Identity{users[0], group[0], NumbersOf(pid, "Groups")};
}

// The C library changes the ids of every thread. Only the caller's keeps `capabilities`.
void Become(const Identity& identity, std::uint32_t capabilities) {
  prctl(PR_SET_KEEPCAPS, capabilities != 0 ? 1 : 0, 0, 0, 0);
  setgroups(identity.groups.size(), identity.groups.data());  // A user namespace may forbid it.
  CheckCall(setresgid(identity.group, identity.group, identity.group), "cannot give up root");
  CheckCall(setresuid(identity.user, identity.user, identity.user), "cannot give up root");
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  syscall(SYS_capget, &header, sets.data());
  capabilities &= sets[0].permitted;
  sets = {{{capabilities, capabilities, 0}, {}}};
  CheckCall(syscall(SYS_capset, &header, sets.data()), "cannot give up root");
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
}

Packet AwaitPacket(int link, bool with_file) {
  pollfd ready{link, POLLIN, 0};
  TEMP_FAILURE_RETRY(poll(&ready, 1, -1));
  return ReceivePacket(link, with_file).value_or(Packet{});
}

// `request` is "PID PART". The process is pinned first, since its id could pass to another.
UniqueFd OpenForTracer(pid_t tracer, const std::string& request) {
  pid_t pid = 0;
  std::string part;
  std::istringstream(request) >> pid >> part;
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!process || TracerOf(pid) != tracer) return {};
  UniqueFd file;
  if (int fd = -1; part.starts_with("fd/") && std::istringstream(part.substr(3)) >> fd) {
    // Opening it anew could give more access than the guest has.
    file = UniqueFd(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), fd, 0)));
  } else if (part == "mem" || part == "maps" || part == "smaps" || part == "pagemap") {
    file = UniqueFd(
        open(fmt::format("/proc/{}/{}", pid, part).c_str(), part == "mem" ? O_RDWR : O_RDONLY));
  }
  if (syscall(SYS_pidfd_send_signal, process.get(), 0, nullptr, 0) != 0) return {};
  return file;
}

// Ends when the supervisor does.
[[noreturn]] void RunOpener(int link, pid_t supervisor, const Identity& identity) try {
  dup2(link, 0);
  close_range(1, ~0U, 0);
  prctl(PR_SET_NAME, "samerun-opener", 0, 0, 0);
  Become(identity, 1U << CAP_SYS_PTRACE | 1U << CAP_DAC_OVERRIDE);
  for (Packet request; !(request = AwaitPacket(0, false)).text.empty();) {
    SendPacket(0, "ok ", OpenForTracer(supervisor, request.text).get());
  }
  _exit(0);
} catch (...) {
  _exit(kOwnFailureStatus);
}

void StartOpener(const Identity& identity) {
  std::array<int, 2> ends{};
  CheckCall(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  const auto link = std::make_shared<UniqueFd>(ends[0]);
  const UniqueFd far_end(ends[1]);
  const pid_t supervisor = getpid();
  if (CheckCall(fork(), "fork") == 0) RunOpener(far_end.get(), supervisor, identity);
  SetPartOpener([link](pid_t pid, const std::string& part) {
    static std::mutex one_at_a_time;
    const std::lock_guard lock(one_at_a_time);
    SendPacket(link->get(), fmt::format("{} {}", pid, part));
    return AwaitPacket(link->get(), true).file;
  });
}

}  // namespace

void FollowGuestsRights(const Supervisor& supervisor) {
  if (geteuid() != 0) return;
  std::optional<Identity> shared;
  for (const auto& [pid, tracee] : supervisor.tracees()) {
    const std::optional<Identity> identity = LastingIdentity(pid);
    if (!identity || (shared && shared->user != identity->user)) return;
    shared = identity;
  }
  if (!shared) return;
  StartOpener(*shared);
  Become(*shared, 0);
}

}  // namespace samerun
