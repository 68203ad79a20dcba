// Where the agent lives in every guest process, and how much it can hold.
#pragma once

#include <cstdint>

namespace samerun {

inline constexpr std::uint64_t kPageSize = 4096;
inline constexpr std::uint64_t kMiB = 1 << 20;

inline constexpr std::uint32_t kMaxThreads = 16384;
inline constexpr std::uint32_t kMaxProcesses = 2048;
inline constexpr std::uint32_t kMaxDescriptors = 1 << 17;  // In each process.
inline constexpr std::uint32_t kMaxFiles = 1 << 18;

// The range lies between the heap of a position-independent program and its libraries.
inline constexpr std::uint64_t kAgentBase = 0x6a00'0000'0000;
inline constexpr std::uint64_t kAgentData = kAgentBase + 1 * kMiB;
inline constexpr std::uint64_t kFarArena = kAgentBase + 32 * kMiB;
inline constexpr std::uint64_t kArenaSize = 16 * kMiB;
inline constexpr std::uint64_t kContexts = kFarArena + kArenaSize;  // One for each thread slot.
inline constexpr std::uint64_t kContextSize = 32 * 1024UL;
inline constexpr std::uint64_t kWorldAddress = kContexts + kMaxThreads * kContextSize;
static_assert(kWorldAddress == 0x6a0023000000, "agent.ld repeats this");
inline constexpr std::uint64_t kHelperAreas = kAgentBase + 2048 * kMiB;
inline constexpr std::uint64_t kAgentEnd = kAgentBase + 4096 * kMiB;

// The first bytes of the image.
inline constexpr std::uint64_t kGate = kAgentBase;  // `syscall; ret`: all that the filter allows.
inline constexpr std::uint64_t kAskTrap = kAgentBase + 8;  // `int3; ret`: asks the supervisor.
inline constexpr std::uint64_t kBootEntry = kAgentBase + 16;
inline constexpr std::uint64_t kSiteEntry = kAgentBase + 24;

constexpr bool InAgent(std::uint64_t address) {
  return address >= kAgentBase && address < kAgentEnd;
}
constexpr bool InAgentCode(std::uint64_t address) {
  return address >= kAgentBase && address < kAgentData;
}
constexpr std::uint64_t PageFloor(std::uint64_t address) { return address & ~(kPageSize - 1); }
constexpr std::uint64_t PageCeiling(std::uint64_t address) {
  return PageFloor(address + kPageSize - 1);
}

}  // namespace samerun
