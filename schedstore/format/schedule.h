// The values that make up a schedule. Freestanding: the agent keeps them in shared memory.
#pragma once

#include <array>
#include <cstdint>

#include "schedstore/format/hash.h"

namespace samerun {

// A hash of an ELF file's build id, or of its content if it has none. Zero is generated code.
enum class ModuleId : std::uint64_t {};

// Creation order over all processes of a guest, from 1; never a kernel tid.
enum class ThreadId : std::uint32_t { kNone = 0 };

// A guest instruction. `offset` is its virtual address in the ELF file.
struct Site {
  ModuleId module{};
  std::uint64_t offset = 0;
  friend constexpr auto operator<=>(const Site&, const Site&) = default;
};

// What a thread does at a step. The numbers are stored: only append.
enum class Operation : std::uint8_t {
  kEnd,  // Closes a path.
  kMutexLock,
  kMutexTryLock,
  kMutexUnlock,
  kReadLock,
  kWriteLock,
  kRwUnlock,
  kCondWait,
  kCondSignal,
  kCondBroadcast,
  kSemWait,
  kSemPost,
  kBarrierWait,
  kSpinLock,
  kSpinUnlock,
  kCreate,
  kJoin,
  kFutex,
  kYield,
  kSleep,
  kExit,
  kAccess,
};

constexpr const char* OperationName(Operation operation) {
  constexpr std::array kNames{
      "end",           "mutex lock", "mutex trylock", "mutex unlock",   "read lock", "write lock",
      "rwlock unlock", "cond wait",  "cond signal",   "cond broadcast", "sem wait",  "sem post",
      "barrier wait",  "spin lock",  "spin unlock",   "create",         "join",      "futex",
      "yield",         "sleep",      "exit",          "access"};
  const auto index = static_cast<std::size_t>(operation);
  return index < kNames.size() ? kNames[index] : "unknown";
}

// One element of a path. For a pthread call the site is the caller's return address.
struct Step {
  Site site;
  Operation operation = Operation::kEnd;
  friend constexpr auto operator<=>(const Step&, const Step&) = default;
};

constexpr std::uint64_t KeyOf(const Step& step) {
  return Mix(static_cast<std::uint64_t>(step.site.module),
             step.site.offset << 8 | static_cast<std::uint64_t>(step.operation));
}

// Paths live in one trie. A node is named by a hash of the way to it, so tries merge by union.
enum class NodeId : std::uint64_t { kRequestRoot = 1, kProgramRoot = 2 };
enum class ScheduleId : std::uint64_t { kNone = 0 };

constexpr NodeId ChildOf(NodeId from, std::uint64_t step_key) {
  return NodeId{Mix(static_cast<std::uint64_t>(from), step_key)};
}

// (from, step) is unique. `to` is ChildOf(from, step), or the ancestor that was reached by the same
// step: that is how a path tolerates repeat counts. A request's path closes with a kEnd edge,
// which names its schedule.
struct Edge {
  NodeId from{};
  NodeId to{};
  Step step;
  ScheduleId schedule = ScheduleId::kNone;
};

// The learned test on a request. It holds no client bytes, only a 16-bit digest of those among
// the first 16 that all requests of the schedule had in common.
struct Precondition {
  std::uint16_t mask = 0;  // Bit i: byte i counts.
  std::uint16_t digest = 0;
  std::uint32_t min_length = 0;
  std::uint32_t max_length = 0;
  friend constexpr bool operator==(const Precondition&, const Precondition&) = default;
};

// A place where an order leaves the default rule: when `from` has taken `steps` steps, the last
// with key `step_key`, `to` runs next. That is at the step itself if `blocked` is 0, and
// otherwise when `from` blocks or gives way for that many times since the step.
struct Departure {
  ThreadId from{};
  ThreadId to{};
  std::uint64_t steps = 0;
  std::uint64_t step_key = 0;
  std::uint32_t blocked = 0;
  friend constexpr bool operator==(const Departure&, const Departure&) = default;
};

// The schedule of a program that serves no clients and follows the default rule throughout.
inline constexpr ScheduleId kDefaultProgramSchedule{1};

enum class ScheduleKind : std::uint8_t { kRequest, kProgram };
enum class Standing : std::uint8_t { kLearned, kApproved, kBanned };

// Why a site was planted in guest code. Later runs plant it before the code first runs.
enum class SiteRole : std::uint8_t {
  kSpin,    // A loop that waits for another thread: it yields on every pass.
  kLoop,    // A long loop with no point: its passes are counted.
  kAccess,  // A memory access that is a step.
};

struct KnownSite {
  Site site;
  SiteRole role{};
  friend constexpr auto operator<=>(const KnownSite&, const KnownSite&) = default;
};

// Two critical sections that no other thread may come between, by the return addresses of the calls
// that take their locks.
struct Guard {
  Site first, second;
  friend constexpr auto operator<=>(const Guard&, const Guard&) = default;
};

// How long a step takes. `key` is a hash of the sites that lead up to it.
struct StepCost {
  std::uint64_t key = 0;
  std::uint64_t nanoseconds = 0;
};

// What one run can hold, and so what a store keeps for one program.
inline constexpr std::uint32_t kMaxEdges = 1 << 17;
inline constexpr std::uint32_t kMaxSchedules = 256;
inline constexpr std::uint32_t kMaxGuards = 256;
inline constexpr std::uint32_t kMaxStepCosts = 1 << 15;
inline constexpr std::uint32_t kMaxDepartures = 1 << 16;

}  // namespace samerun
