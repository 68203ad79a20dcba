// What the agent notes in a replay for a timeline. None of it touches `State`.
#pragma once

#include <array>
#include <cstdint>

#include "enforce/shared/guest.h"

namespace samerun {

// A thread gives up the lane, or with neither thread, a window opens.
struct Switch {
  std::uint64_t point;
  ThreadId from;  // kNone if it has ended.
  ThreadId to;
  Wait wait;            // What `from` now waits for.
  Operation operation;  // Its last.
  std::uint32_t stack;  // In `SwitchLog::stacks`, or 0.
  std::uint64_t futex;
  int owner;  // The tid in the mutex, if that is what it waits for.
  std::array<char, 16> name;
};

// The supervisor unwinds each stack once. The agent knows it again by its return addresses.
struct KnownStack {
  struct Word {
    std::uint64_t offset;  // From the stack pointer.
    std::uint64_t value;
  };
  std::uint64_t pc;
  std::uint32_t next;  // In the same bucket.
  FixedVector<Word, 32> words;
};

constexpr std::uint32_t StackBucket(const Thread& thread, std::uint64_t pc) {
  return Mix(thread.last_step_key, pc) % 4096;
}

struct SwitchLog {
  bool active;
  bool full_of_stacks;
  FixedVector<Switch, 16384> switches;
  std::array<std::uint32_t, 4096> buckets;
  std::array<KnownStack, 16384> stacks;  // The first is not used.
};

}  // namespace samerun
