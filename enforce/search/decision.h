// What a search policy sees when the scheduler asks it who runs next.
#pragma once

#include <cstdint>
#include <span>

#include "schedstore/format/schedule.h"

namespace samerun {

// A thread, and the step that it is at.
struct Candidate {
  ThreadId id;
  Operation operation;
  bool asleep;  // Choosing it ends its sleep or timed wait early.
  std::uint64_t steps;
  std::uint64_t key;
  std::uint64_t location;  // The lock or the memory that the step is about; 0 if none is known.
  bool only_reads;
};

enum class Moment : std::uint8_t {
  kStep,   // The running thread is about to take a step.
  kYield,  // It gives way, though it could go on.
  kBlock,  // It waits, or has ended.
};

struct Decision {
  Moment moment;
  Candidate from;
  // Never empty. The first is the default rule's choice: at a step, that is `from`.
  std::span<const Candidate> candidates;
};

inline constexpr std::uint32_t kMaxCandidates = 512;

// Policies keep something for so many threads; later ones share it with earlier ones.
inline constexpr std::uint32_t kTrackedThreads = 256;
constexpr std::uint32_t TrackOf(ThreadId id) {
  return static_cast<std::uint32_t>(id) % kTrackedThreads;
}

// Whether a choice takes the lane from a thread that could go on, or lets time jump ahead.
constexpr bool Preempts(const Decision& decision, std::uint32_t choice) {
  const Candidate& chosen = decision.candidates[choice];
  return choice != 0 &&
         (decision.moment == Moment::kStep || chosen.asleep || chosen.id == decision.from.id);
}

// A seeded stream of numbers.
class Random {
 public:
  void Seed(std::uint64_t seed) { state_ = Mix(seed, 0); }
  std::uint64_t Next() { return Mix(++state_, 0); }
  // `limit` is at least 1 and below 2^32.
  std::uint32_t Below(std::uint64_t limit) { return (Next() >> 32) * limit >> 32; }
  bool OneIn(std::uint32_t odds) { return Below(odds) == 0; }

 private:
  std::uint64_t state_;
};

}  // namespace samerun
