#pragma once

#include <cstdint>

namespace samerun {

// The low byte of a kSyncCall site's tag is its Operation. This bit marks a function that takes a
// lock or joins a thread, but can return without having done so.
inline constexpr std::uint32_t kMayGiveUp = 1 << 8;

}  // namespace samerun
