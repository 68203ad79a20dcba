// How a debugger has the agent stop and count in a replay. None of it touches `State`.
//
// A stretch is the guest code that one thread runs from one point to the next. It is named by the
// count of points at which it starts.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "enforce/shared/guest.h"

namespace samerun {

inline constexpr std::uint64_t kNoLimit = UINT64_MAX;

// Counts the arrivals at a kBreakpoint site within a stretch, apart from one that starts it.
struct Probe {
  std::uint64_t address;
  std::uint64_t stop_at;  // A count.
  std::uint32_t process_slot;
  bool logged;
  std::uint64_t stretch;
  std::uint64_t count;
};

struct ProbeHit {
  bool happened;
  std::uint32_t probe;
  std::uint64_t stretch;
  std::uint64_t count;
};

// A stretch that meets any of these stops before its first instruction.
struct StretchStops {
  std::uint64_t point = kNoLimit;
  std::uint64_t window = kNoLimit;
  ThreadId thread = ThreadId::kNone;
  int pid = 0;
  SignalSet handlers = 0;  // It starts in the handler of one of these.
};

// The stretch that came after a thread's last.
struct Handover {
  ThreadId thread;
  std::uint64_t stretch;
};

struct Debugger {
  bool attached;
  bool stepping;               // Stop whenever a thread is about to leave the agent.
  bool diverted;               // The guest runs off the record, in a copy that will be thrown away.
  std::atomic<bool> pause;     // Stop at the next stretch.
  std::uint64_t muted_before;  // Output from earlier points has been shown already.
  StretchStops stops;

  std::uint64_t next_stretch;
  std::uint64_t first_pc;  // Of this stretch, until a probe there is reached.
  ThreadId thread;         // Of this stretch.
  std::uint32_t thread_slot;
  int signal;                   // Whose handler the next stretch starts in, or 0.
  int first_signal;             // The same, for this stretch.
  std::array<ProbeHit, 2> log;  // The last two, newest first.
  FixedVector<Probe, 4096> probes;
  std::array<Handover, kMaxThreads> handovers;  // By slot.
};

}  // namespace samerun
