// The contract between trampolines, which the patcher writes, and the agent, which they enter.
//
// GS points at the lane. A trampoline enters the agent with
//     mov gs:[kLaneScratchRax], rax;  lea rax, [its SiteDescriptor];  jmp gs:[kLaneEntry]
// and the agent comes back by jumping to `resume` with every register restored. A trampoline never
// changes a flag and never touches the guest's stack, not even below the stack pointer: guest
// memory must not depend on how a site was patched.
#pragma once

#include <array>
#include <cstdint>

namespace samerun {

inline constexpr int kLaneScratchRax = 0;
inline constexpr int kLaneEntry = 8;
inline constexpr int kLaneScratchRcx = 16;
inline constexpr int kLaneCountdown = 24;  // 64 bits.

enum class SiteKind : std::uint8_t {
  // The agent does the instruction's work; `resume` is past it.
  kSyscall,
  kPause,
  kRdtsc,
  kRdtscp,
  kCpuid,
  kRdrand,  // And rdseed.
  kRdpid,
  // The agent is entered before the instruction; `resume` runs it.
  kSyncCall,  // The first instruction of a pthread function; `tag` is its Operation.
  kSpin,
  kLoop,  // Decrements the lane's countdown, and enters only when that reaches zero.
  kSeek,  // Enters only when all of its witnesses hold.
  kAccess,
  kProbe,
  // With several lanes. Neither is a point.
  kAtomic,      // One of the C library's own locked instructions.
  kExit,        // A thread may go on from here on another lane.
  kBreakpoint,  // Last, so that it is reached after any switch of threads at its instruction.
};

constexpr bool ReplacesInstruction(SiteKind kind) { return kind <= SiteKind::kRdpid; }

struct SiteDescriptor {
  std::uint64_t address;  // Of the guest's instruction.
  std::uint64_t resume;
  SiteKind kind;
  std::uint8_t length;  // Of the instruction.
  std::uint8_t reg;     // kRdrand, kRdpid: the destination, numbered as in the encoding (rax is 0).
  std::uint8_t width;   // kRdrand, kRdpid: the destination's size in bytes.
  std::uint32_t tag;    // `tag` and `detail` are the planter's own.
  std::array<std::uint64_t, 2> detail;
};
static_assert(sizeof(SiteDescriptor) == 40);

}  // namespace samerun
