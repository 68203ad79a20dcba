// What the observer needs to know of the CPU.
#pragma once

#include <cstdint>

#include "enforce/shared/layout.h"
#include "enforce/x86_64/frame.h"

namespace samerun::agent {

inline constexpr int kMaxKeys = 15;
// The gate's `ret`. A jump to the return address would leave the CPU's predictions out of step.
inline constexpr std::uint64_t kReturnInstruction = kGate + 2;

// Closes the pages of every key but this one and the default key, 0.
inline void OpenOnlyKey(int key) {
  asm volatile("wrpkru" : : "a"(~(3U | 3U << 2 * key)), "c"(0), "d"(0) : "memory");
}

constexpr bool IsInstructionFetch(std::uint64_t error_code) { return (error_code & 16) != 0; }

struct RepeatedRange {
  std::uint64_t from, to, size;
};

// What a `rep movs` or `rep stos` with elements of this size is about to touch.
inline RepeatedRange RepeatedRangeOf(const Frame& frame, std::uint64_t element) {
  constexpr std::uint64_t kDirectionFlag = 0x400;
  const std::uint64_t size = frame.registers[kRcx] * element;
  const std::uint64_t back = (frame.flags & kDirectionFlag) != 0 ? size - element : 0;
  return {frame.registers[kRsi] - back, frame.registers[kRdi] - back, size};
}

}  // namespace samerun::agent
