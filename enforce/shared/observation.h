// What the agent and the supervisor share while a replay's memory accesses are observed.
#pragma once

#include <array>
#include <cstdint>

#include "enforce/shared/layout.h"
#include "schedstore/format/schedule.h"

namespace samerun {

enum class Observing : std::uint8_t {
  kNothing,
  kLater,  // A flight recorder's threads take the observer's way, for a replay to resume them in.
  kPages,  // Page traps find the pages that threads share.
  kAccesses,  // The guest runs as a copy with probes, which fill `Observation::trace`.
};

// racemem/trace_format.h says what these hold.
struct TraceRecord {
  std::uint64_t value;
  std::uint32_t tag;
  std::uint32_t detail;
};

// Pages are told apart by so many bits of their number, whatever their process.
inline constexpr std::uint64_t kPageTableSize = 1 << 24;
constexpr std::uint64_t PageIndex(std::uint64_t address) {
  return address / kPageSize % kPageTableSize;
}

// The happens-before channels that one pipe or socket stands for.
struct FileChannels {
  std::uint32_t serial;  // Of the file that this is about.
  std::uint64_t in, out;
};

struct Observation {
  bool use_keys;
  ThreadId thread;       // The one that the trace has named last.
  std::uint64_t cursor;  // The agent's address of the next free record.
  // A vfork child's probes look a little beside their entry; its accesses do not count.
  std::array<std::uint8_t, kPageTableSize> shared_pages;
  std::array<FileChannels, kMaxFiles> channels;
  alignas(kPageSize) std::array<TraceRecord, 32768> trace;
  std::array<char, kPageSize> guard;  // A probe that finds the trace full faults here.
};

}  // namespace samerun
