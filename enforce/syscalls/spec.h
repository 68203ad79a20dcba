// The shape of a row in the syscall table.
#pragma once

#include <array>
#include <cstdint>

namespace samerun::agent {

struct Call;
using Handler = long(const Call&);

// Memory that an argument points at.
struct Buffer {
  enum Size : std::uint8_t {
    kAbsent,
    kFixed,     // `unit` bytes.
    kResult,    // The result times `unit`, but no more than argument `other` allows.
    kArgument,  // Argument `other` times `unit`.
    kLengthAt,  // As the socklen_t at argument `other` says, which is an output too.
    kVector,    // The result's worth of an iovec array, whose length is the next argument.
    kMessage,   // The same of a msghdr, with its address and control data.
  };
  Size size = kAbsent;
  std::uint8_t argument = 0;
  std::uint8_t other = 0;
  std::uint16_t unit = 1;
};
using Outputs = std::array<Buffer, 3>;

constexpr Buffer Fixed(std::uint8_t argument, std::uint16_t bytes) {
  return {Buffer::kFixed, argument, 0, bytes};
}
template <typename T>
constexpr Buffer Struct(std::uint8_t argument) {
  return Fixed(argument, sizeof(T));
}
constexpr Buffer Result(std::uint8_t argument, std::uint8_t capacity, std::uint16_t unit = 1) {
  return {Buffer::kResult, argument, capacity, unit};
}
constexpr Buffer Counted(std::uint8_t argument, std::uint8_t count, std::uint16_t unit = 1) {
  return {Buffer::kArgument, argument, count, unit};
}
constexpr Buffer LengthAt(std::uint8_t argument, std::uint8_t length) {
  return {Buffer::kLengthAt, argument, length};
}

enum Trait : std::uint8_t {
  kPlainCall = 0,
  kRefused = 1,        // It answers ENOSYS.
  kKeepsReplies = 2,   // It cannot show anybody that a reply is still held back.
  kReturnsFd = 4,      // Its result is a new descriptor.
  kChangesRights = 8,  // It changes what only the calling kernel thread may do.
};

struct SyscallSpec {
  int number;
  Handler* handler;
  unsigned traits = kPlainCall;
  Outputs outputs{};  // What the kernel writes on success: recorded, and replayed.
  Buffer sent{};      // What the guest sends out: hashed, and compared.
};

}  // namespace samerun::agent
