// The trace that probes and the agent write, and the private memory in which probed code runs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "enforce/shared/containers.h"
#include "enforce/shared/world.h"

namespace samerun {

inline constexpr std::uint64_t kObservation = kWorldAddress + offsetof(World, observation);
inline constexpr std::uint64_t kTraceCursor = kObservation + offsetof(Observation, cursor);
inline constexpr std::uint64_t kSharedPages = kObservation + offsetof(Observation, shared_pages);
inline constexpr std::uint64_t kTraceEnd = kObservation + offsetof(Observation, guard);

// The first argument of Request::kObserve.
enum class ObserverRequest : std::uint8_t {
  kListMemory,   // (a PageRanges to fill with the process's private, writable memory)
  kNewCache,     // The process has a new address space, with an empty code cache.
  kCodeChanged,  // (start, end)
  kDrain,        // The trace is full.
  kSample,       // -> the next window in which to ask, times two, plus whether to probe until then.
};

struct PageRange {
  std::uint64_t start, end;
  std::uint32_t owner;
};
inline constexpr std::uint32_t kMaxPageRanges = 16384;
using PageRanges = FixedVector<PageRange, kMaxPageRanges>;

// The library functions whose meaning is known. Their insides are not looked at.
enum class Hook : std::uint8_t {
  kLock,
  kReadLock,
  kTryLock,
  kTryReadLock,
  kUnlock,
  kCondWait,
  kSemWait,
  kSemPost,
  kBarrier,
  kJoin,
  kOpaque,
  kMalloc,
  kCalloc,
  kRealloc,
  kMemalign,
  kPosixMemalign,
  kFree,
  // The guest's own code may run inside those from here on.
  kOnce,
  kRead,
  // The agent works out which bytes those from here on touch.
  kWrite,
  kMemcpy,
  kMemset,
  kMemcmp,
  kMemchr,
  kStrlen,
  kStrnlen,
  kStrchr,
  kStrcpy,
  kStrncpy,
  kStrcat,
  kStrcmp,
  kStrncmp,
  // No functions: an instruction that repeats, and the return from the innermost function above.
  kRepeatedCopy,
  kRepeatedStore,
  kReturn,
};

// A probe writes one TraceRecord: an address, tagged with kFirstProbeTag plus its own number.
// The agent writes notes, whose fields are listed here as (values).
enum class NoteKind : std::uint32_t {
  kSwitch,   // (thread, pid)
  kExec,     // (stack pointer)
  kThread,   // (child, its stack pointer, its thread pointer)
  kFork,     // (parent, child, whether they share their memory)
  kResume,   // (whether inside a wait that ends by locking): a thread of a snapshot goes on.
  kReaped,   // (pid)
  kCall,     // (three arguments)
  kReturn,   // (the same, result)
  kRange,    // (address, size, whether written, whether by a call)
  kMap,      // (start, size, shared object or 0, offset in that)
  kUnmap,    // (start, size)
  kWake,     // (futex word)
  kWoken,    // (futex word)
  kSend,     // (channel)
  kReceive,  // (channel)
};
inline constexpr std::uint32_t kFirstProbeTag = 32;

struct Note {
  std::uint64_t pc;  // For a call, its return address.
  NoteKind kind;
  Hook hook;
  bool inside;  // The thread is now in a function whose accesses do not count.
  std::array<std::uint64_t, 4> values;
};
inline constexpr std::size_t kRecordsPerNote = sizeof(Note) / sizeof(TraceRecord);
static_assert(offsetof(Note, kind) == offsetof(TraceRecord, tag) &&
              sizeof(Note) % sizeof(TraceRecord) == 0);

// A replay has no helpers, so the code cache takes their room. It begins with this.
struct CacheData {
  std::array<std::uint64_t, 2> saved;  // Registers that probed code has borrowed.
  std::uint64_t target;                // The guest address that is being looked up.
  std::uint64_t awaited;               // Minus the stack pointer of the return that Hook wants.
  std::uint64_t epoch;  // Grows by kEpochStep whenever the order between threads may change.
  alignas(kPageSize) std::array<std::uint64_t, 1 << 16> buckets;  // By a target's low bits.
  std::array<std::uint64_t, 1 << 15> last_reads;  // By probe: the complement of address + `epoch`.
};
inline constexpr std::int32_t kEpochStep = 0x7a3c59e1;
inline constexpr std::uint64_t kCacheData = kHelperAreas;
inline constexpr std::uint64_t kCacheCode = kCacheData + kMiB;
static_assert(kCacheData + sizeof(CacheData) <= kCacheCode);
inline constexpr std::uint64_t kCacheSize = 1024 * kMiB;
inline constexpr std::uint64_t kCacheMiss = kCacheCode;       // Traps.
inline constexpr std::uint64_t kCacheEntry = kCacheCode + 1;  // Goes on at `target`.

constexpr bool InCache(std::uint64_t address) { return address - kCacheCode < kCacheSize; }

// A target may say in its top byte that the instruction's sites up to `kind` have fired.
inline constexpr int kStageShift = 56;
constexpr std::uint64_t PastSite(std::uint64_t address, SiteKind kind) {
  return address | static_cast<std::uint64_t>(kind) << kStageShift;
}

}  // namespace samerun
