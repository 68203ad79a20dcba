#include "supervisor/control/channel.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

constexpr std::size_t kLargestPacket = 65536;
constexpr int kPatienceMs = 30'000;

// A socket that was bound or connected. Containers may share a network but not their pids.
UniqueFd SocketOf(pid_t supervisor, int (*attach)(int, const sockaddr*, socklen_t)) {
  struct stat pids {};
  stat("/proc/self/ns/pid", &pids);
  sockaddr_un address{AF_UNIX, {}};
  const std::size_t length = fmt::format("samerun/{}/{}", pids.st_ino, supervisor)
                                 .copy(address.sun_path + 1, sizeof address.sun_path - 1);
  UniqueFd end(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!end || attach(end.get(), reinterpret_cast<const sockaddr*>(&address),
                     offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
    return {};
  }
  return end;
}

struct FileMessage {
  FileMessage(iovec& text, bool with_file)
      : header{nullptr, 0, &text, 1, control.data(), with_file ? CMSG_LEN(sizeof(int)) : 0, 0} {}
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header;
};

}  // namespace

UniqueFd ListenForClients() {
  UniqueFd listener = SocketOf(getpid(), bind);
  if (listener && listen(listener.get(), SOMAXCONN) != 0) return {};
  return listener;
}

ucred PeerOf(int socket) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool SendPacket(int socket, std::string_view text, int file) {
  iovec piece{const_cast<char*>(text.data()), text.size()};
  FileMessage message(piece, file >= 0);
  if (cmsghdr* part = CMSG_FIRSTHDR(&message.header)) {
    part->cmsg_len = CMSG_LEN(sizeof file);
    part->cmsg_level = SOL_SOCKET;
    part->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(part), &file, sizeof file);
  }
  return sendmsg(socket, &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

std::optional<Packet> ReceivePacket(int socket, bool with_file) {
  Packet packet{std::string(kLargestPacket, '\0'), {}};
  iovec piece{packet.text.data(), packet.text.size()};
  FileMessage message(piece, with_file);
  ssize_t size = recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A peer that closes with a question unread resets the connection ahead of its last answer.
  if (size < 0 && errno == ECONNRESET) {
    size = recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  }
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  packet.text.resize(std::max<ssize_t>(size, 0));
  const cmsghdr* part = size > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (part != nullptr && part->cmsg_type == SCM_RIGHTS) {
    int file = -1;
    std::memcpy(&file, CMSG_DATA(part), sizeof file);
    packet.file = UniqueFd(file);
  }
  return packet;
}

std::string StatusField(pid_t pid, std::string_view name) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  const std::string start = fmt::format("{}:\t", name);
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return "";
}

pid_t TracerOf(pid_t pid) { return std::stoi("0" + StatusField(pid, "TracerPid")); }

ControlClient::ControlClient(std::uint64_t guest) {
  const auto pid = static_cast<pid_t>(std::min<std::uint64_t>(guest, INT32_MAX));
  const Remedy remedy{"give the id of a process that was started by `samerun run` or `record`"};
  if (StatusField(pid, "Pid").empty()) {
    throw UserError(Cause{fmt::format("there is no process {}", guest)}, remedy);
  }
  const pid_t tracer = TracerOf(pid);
  if (tracer == 0) {
    throw UserError(Cause{fmt::format("process {} does not run under samerun", pid)}, remedy);
  }
  socket_ = SocketOf(tracer, connect);
  if (!socket_ || PeerOf(socket_.get()).pid != tracer) {
    throw UserError(
        Cause{fmt::format("the tracer of process {} is no supervisor that can be reached", pid)},
        Remedy{"if the guest has its own container or network, ask from inside it"});
  }
}

Packet ControlClient::Ask(std::string_view question) const {
  SendPacket(socket_.get(), question);
  pollfd answered{socket_.get(), POLLIN, 0};
  TEMP_FAILURE_RETRY(poll(&answered, 1, kPatienceMs));
  Packet answer = ReceivePacket(socket_.get(), true).value_or(Packet{});
  if (answer.text.starts_with("no ")) throw std::runtime_error(Printable(answer.text.substr(3)));
  if (!answer.text.starts_with("ok ")) {
    throw UserError(Cause{"the supervisor did not answer"},
                    Remedy{"check that the guest still runs, and try again"});
  }
  answer.text.erase(0, 3);
  return answer;
}

}  // namespace samerun
