// A thread's floating-point and vector registers, in XSAVE's standard format. The agent is compiled
// to use none of them, so they need saving only when threads are switched.
#pragma once

#include <array>
#include <cstdint>

#include "enforce/runtime/agent.h"

namespace samerun::agent {

using VectorState = std::array<std::uint8_t, kVectorStateSize>;

inline constexpr std::size_t kControlRegisterAt = 24;  // MXCSR.
inline constexpr std::size_t kXsaveHeaderAt = 512;
inline constexpr std::size_t kXsaveHeaderSize = 64;

inline void SaveVectors(VectorState& area) {
  __builtin_ia32_xsave64(area.data(), static_cast<long long>(setup.vector_state));
}
inline void LoadVectors(VectorState& area) {
  __builtin_ia32_xrstor64(area.data(), static_cast<long long>(setup.vector_state));
}
inline void InitializeVectors(VectorState& area) {
  constexpr std::uint32_t kAllExceptionsMasked = 0x1f80;
  area = {};
  __builtin_memcpy(&area[kControlRegisterAt], &kAllExceptionsMasked, sizeof kAllExceptionsMasked);
}

}  // namespace samerun::agent
