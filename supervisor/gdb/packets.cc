#include "supervisor/gdb/packets.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <numeric>

namespace samerun {
namespace {

constexpr char kInterrupt = '\x03';

std::string Checksum(std::string_view packet) {
  return fmt::format("{:02x}", std::accumulate(packet.begin(), packet.end(), 0U) & 0xff);
}

// The length of the printable UTF-8 character that `text` starts with, or 0.
std::size_t CharacterLength(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return first >= ' ' && first != 0x7f ? 1 : 0;
  const std::size_t length = std::countl_one(first);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  std::uint32_t code = first & 0x7f >> length;
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<std::uint32_t, 3> kLeast{0xa0, 0x800, 0x10000};
  const bool excluded = (code >= 0xd800 && code < 0xe000) || (code | 1) == 0xffff;
  return code >= kLeast[length - 2] && code <= 0x10ffff && !excluded ? length : 0;
}

}  // namespace

void Connection::Fill(int timeout) {
  std::array<pollfd, 2> files{{{socket_.get(), POLLIN, 0}, {quit_, POLLIN, 0}}};
  if (poll(files.data(), files.size(), timeout) <= 0) return;
  std::array<char, 16384> bytes;
  const ssize_t size = files[1].revents != 0 ? 0 : read(socket_.get(), bytes.data(), bytes.size());
  if (size <= 0) throw Disconnected();
  if (input_.size() > 2 * kMaxPacket) input_.clear();
  input_.append(bytes.data(), size);
}

void Connection::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    std::array<pollfd, 2> files{{{socket_.get(), POLLOUT, 0}, {quit_, POLLIN, 0}}};
    const ssize_t sent =
        send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno != EAGAIN || (poll(files.data(), 2, -1) > 0 && files[1].revents != 0)) {
      throw Disconnected();
    }
  }
}

std::string Connection::Receive() {
  for (;;) {
    input_.erase(0, input_.find('$'));
    const std::size_t end = input_.find('#');
    if (end == std::string::npos || end + 3 > input_.size()) {
      Fill(-1);
      continue;
    }
    const std::size_t start = input_.rfind('$', end) + 1;
    std::string packet = input_.substr(start, end - start);
    const bool intact = strncasecmp(Checksum(packet).c_str(), &input_[end + 1], 2) == 0;
    input_.erase(0, end + 1);
    if (acknowledges_) Write(intact ? "+" : "-");
    if (intact) return packet;
  }
}

void Connection::Send(std::string_view packet) {
  Write(fmt::format("${}#{}", packet, Checksum(packet)));
}

bool Connection::TakeInterrupt() {
  Fill(0);
  return std::erase(input_, kInterrupt) > 0;
}

bool PacketReader::Skip(std::string_view prefix) {
  if (!rest_.starts_with(prefix)) return false;
  rest_.remove_prefix(prefix.size());
  return true;
}

std::string_view PacketReader::Until(char end) {
  const std::string_view field = rest_.substr(0, rest_.find(end));
  rest_.remove_prefix(std::min(field.size() + 1, rest_.size()));
  return field;
}

std::uint64_t PacketReader::Number(char end) {
  const std::string_view text = Until(end);
  std::uint64_t number = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number, 16);
  if (error != std::errc{} || stop != text.end()) throw MalformedPacket();
  return number;
}

std::string ToHex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char byte : bytes) text += {kDigits[byte >> 4 & 15], kDigits[byte & 15]};
  return text;
}

std::string FromHex(std::string_view text) {
  if (text.size() % 2 != 0) throw MalformedPacket();
  std::string bytes;
  for (; !text.empty(); text.remove_prefix(2)) {
    bytes += static_cast<char>(PacketReader(text.substr(0, 2)).Number());
  }
  return bytes;
}

std::string Escape(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    const bool special = byte == '#' || byte == '$' || byte == '}' || byte == '*';
    if (special) text += '}';
    text += special ? static_cast<char>(byte ^ 0x20) : byte;
  }
  return text;
}

std::string EscapeXml(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const std::size_t length = CharacterLength(text);
    if (std::string_view("<>&\"'").find(text[0]) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(text[0]));
    } else {
      escaped += length > 0 ? text.substr(0, length) : "?";
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return escaped;
}

int GdbSignal(int signal) {
  constexpr std::array kClassic{0,  1,  2,  3,  4,  5,  6,  10, 8,  9,  30, 11, 31, 13, 14, 15, 143,
                                20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28, 23, 32, 12, 77};
  if (signal >= 0 && signal < std::ssize(kClassic)) return kClassic[signal];
  return signal < 64 ? signal + 12 : 78;
}

}  // namespace samerun
