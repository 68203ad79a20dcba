// How to get from a function's frame to its caller's, at one instruction. The supervisor reads it
// from the unwind tables, and the agent follows it.
#pragma once

#include <cstdint>

namespace samerun {

// It fits a register.
struct FrameRule {
  enum Base : std::uint16_t { kUnknown, kStackPointer, kFramePointer };
  Base base;
  std::uint16_t
      saved_frame_pointer;  // How far below the frame's end it lies; 0 if it is unchanged.
  std::uint32_t size;       // From the base to the frame's end, past the return address.
};

}  // namespace samerun
