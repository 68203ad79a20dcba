// The framing and the encodings of gdb's remote serial protocol.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "schedstore/support/unique_fd.h"

namespace samerun {

inline constexpr std::size_t kMaxPacket = 128 * 1024UL;

struct Disconnected : std::runtime_error {
  Disconnected() : std::runtime_error("gdb has gone") {}
};
struct MalformedPacket : std::runtime_error {
  MalformedPacket() : std::runtime_error("a malformed packet") {}
};

// Each call throws Disconnected once the other end has gone, or `quit` is readable.
class Connection {
 public:
  Connection(UniqueFd socket, int quit) : socket_(std::move(socket)), quit_(quit) {}

  // Skips noise, and packets that are damaged or too long.
  std::string Receive();
  void Send(std::string_view packet);
  // Does not wait.
  bool TakeInterrupt();
  void StopAcknowledging() { acknowledges_ = false; }

 private:
  void Fill(int timeout);
  void Write(std::string_view bytes);

  UniqueFd socket_;
  int quit_;
  std::string input_;
  bool acknowledges_ = true;
};

// Takes a packet apart from the front. Throws MalformedPacket.
class PacketReader {
 public:
  explicit PacketReader(std::string_view packet) : rest_(packet) {}

  bool empty() const { return rest_.empty(); }
  // Takes `prefix` if it is next.
  bool Skip(std::string_view prefix);
  // Up to `end`, which is dropped, or else all that is left.
  std::string_view Until(char end);
  std::string_view Rest() { return std::exchange(rest_, {}); }
  // In hex, up to `end` as above.
  std::uint64_t Number(char end = '\0');

 private:
  std::string_view rest_;
};

std::string ToHex(std::string_view bytes);
std::string FromHex(std::string_view text);
// For bytes within a packet.
std::string Escape(std::string_view bytes);
// For an attribute. Control characters and bytes that are not UTF-8 become question marks.
std::string EscapeXml(std::string_view text);

// gdb has its own numbers for signals.
int GdbSignal(int signal);

}  // namespace samerun
