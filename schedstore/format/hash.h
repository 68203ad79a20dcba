// The hash behind every stored identifier. Changing it changes both file formats.
#pragma once

#include <cstdint>

namespace samerun {

// Folds `value` into `seed`. Order matters.
constexpr std::uint64_t Mix(std::uint64_t seed, std::uint64_t value) {
  std::uint64_t x = (seed * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019) ^ value;
  x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93;
  return x ^ (x >> 29);
}

}  // namespace samerun
