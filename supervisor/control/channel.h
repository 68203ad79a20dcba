// The Unix socket between a supervisor and `samerun status`, `save` or `guard`. It has an abstract
// name, so nothing is left behind. Each packet is text; an answer starts with "ok " or "no ".
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>

#include "schedstore/support/unique_fd.h"

namespace samerun {

inline constexpr std::string_view kAskStatus = "status";  // -> FormatMeasures()
// -> the recording's descriptor. What is committed in the file stays as it is until kAskRelease.
inline constexpr std::string_view kAskHold = "hold";
inline constexpr std::string_view kAskRelease = "release";  // "ok" means that it did.
inline constexpr std::string_view kAskGuards = "guards?";   // -> GuardsInForce(), encoded.
// These are followed by an encoded book -> PostGuards(), encoded.
inline constexpr std::string_view kAskAddGuards = "guards+";
inline constexpr std::string_view kAskDropGuards = "guards-";

struct Packet {
  std::string text;  // Empty if the peer has gone.
  UniqueFd file;
};

// For this process. Invalid on failure, with errno set.
UniqueFd ListenForClients();
ucred PeerOf(int socket);
// These never wait. Only a client accepts a file.
bool SendPacket(int socket, std::string_view text, int file = -1);
std::optional<Packet> ReceivePacket(int socket, bool with_file);

// The process that traces `pid`, or 0.
pid_t TracerOf(pid_t pid);
// The value of a line of /proc/PID/status, or empty.
std::string StatusField(pid_t pid, std::string_view name);

// A connection to the supervisor of a guest process. A failure throws its cause and remedy.
class ControlClient {
 public:
  // Checks that whoever answers is the tracer of `guest`.
  explicit ControlClient(std::uint64_t guest);
  // The answer, without its "ok ".
  Packet Ask(std::string_view question) const;

 private:
  UniqueFd socket_;
};

}  // namespace samerun
