// Compact binary encoding: LEB128 varints, little-endian words and length-prefixed strings.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "schedstore/support/error.h"

namespace samerun {

inline std::span<const std::byte> AsBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}
inline std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class ByteWriter {
 public:
  void Varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<char>(value | 0x80));
    bytes_.push_back(static_cast<char>(value));
  }
  void U64(std::uint64_t value) {
    for (int shift = 0; shift < 64; shift += 8) bytes_.push_back(static_cast<char>(value >> shift));
  }
  void Raw(std::string_view bytes) { bytes_.append(bytes); }
  void String(std::string_view text) {
    Varint(text.size());
    Raw(text);
  }

  const std::string& bytes() const { return bytes_; }
  std::string Take() { return std::exchange(bytes_, {}); }

 private:
  std::string bytes_;
};

// Reads untrusted bytes, which must outlive it. Short or malformed input throws UserError.
class ByteReader {
 public:
  // `what` names the data in errors, as in "the recording's list of threads".
  explicit ByteReader(std::string_view bytes, std::string what = "the stored data")
      : rest_(bytes), what_(std::move(what)) {}

  template <std::unsigned_integral T = std::uint64_t>
  T Varint(T max = std::numeric_limits<T>::max()) {
    std::uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = static_cast<std::uint8_t>(Raw(1)[0]);
      if (shift == 63 && byte > 1) Fail("a number is too long");
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) break;
    }
    if (value > max) Fail("a number is out of range");
    return static_cast<T>(value);
  }
  std::uint64_t U64() {
    std::uint64_t value = 0;
    const std::string_view bytes = Raw(8);
    for (int i = 7; i >= 0; --i) value = value << 8 | static_cast<std::uint8_t>(bytes[i]);
    return value;
  }
  std::string_view Raw(std::uint64_t size) {
    if (size > rest_.size()) Fail("it ends early");
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }
  std::string String() { return std::string(Raw(Varint())); }
  // The length of a list whose elements take at least a byte each.
  std::size_t Count(std::size_t max = std::numeric_limits<std::size_t>::max()) {
    const std::size_t count = Varint(max);
    if (count > rest_.size()) Fail("it ends early");
    return count;
  }

  bool empty() const { return rest_.empty(); }
  void ExpectEnd() const {
    if (!empty()) Fail("bytes follow its end");
  }
  [[noreturn]] void Fail(const std::string& reason) const {
    throw UserError(Cause{what_ + " is damaged: " + reason},
                    Remedy{"use an intact copy of the file, or make it again"});
  }

 private:
  std::string_view rest_;
  std::string what_;
};

}  // namespace samerun
