// Learning and testing preconditions. Client bytes stay in memory; only a short digest is stored.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "schedstore/format/schedule.h"

namespace samerun {

// What a precondition may look at.
struct RequestInput {
  static constexpr std::uint32_t kHeadSize = 16;
  std::array<std::uint8_t, kHeadSize> head{};
  std::uint32_t length = 0;
};

constexpr std::uint16_t DigestOf(const RequestInput& input, std::uint16_t mask) {
  std::uint64_t digest = mask;
  for (std::uint32_t left = mask; left != 0; left &= left - 1) {
    digest = digest * 257 + input.head[__builtin_ctz(left)];
  }
  return static_cast<std::uint16_t>(Mix(0, digest));
}

constexpr bool Holds(const Precondition& test, const RequestInput& input) {
  return input.length >= test.min_length && input.length <= test.max_length &&
         DigestOf(input, test.mask) == test.digest;
}

// The narrowest precondition that holds for `input`.
constexpr Precondition PreconditionFor(const RequestInput& input) {
  constexpr std::uint16_t kAll = 0xffff;
  return {kAll, DigestOf(input, kAll), input.length, input.length};
}

// Widens `test` so that it holds for `input` as well as for `example`, for which it held already.
constexpr Precondition Widen(Precondition test, const RequestInput& example,
                             const RequestInput& input) {
  for (std::uint32_t i = 0; i < RequestInput::kHeadSize; ++i) {
    if (example.head[i] != input.head[i]) test.mask &= static_cast<std::uint16_t>(~(1U << i));
  }
  return {test.mask, DigestOf(input, test.mask), std::min(test.min_length, input.length),
          std::max(test.max_length, input.length)};
}

}  // namespace samerun
