#pragma once

namespace samerun {

// The soft limit with which most programs start. The agent's own descriptors lie past it if they
// can.
inline constexpr int kUsualDescriptorLimit = 1024;

}  // namespace samerun
