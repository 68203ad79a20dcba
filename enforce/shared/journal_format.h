// The journal: every input of a run, in the order in which the agent used it. docs/formats.md
// describes the entries.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace samerun {

// An entry starts with its tag, as a varint. A syscall's tag is kFirstSyscall plus its number.
enum class Tag : std::uint32_t {
  // These two are followed by the count of points at which they happened.
  kUrgent,
  kStop,
  kClock,
  kAdmission,
  kMessages,
  kInstruction,
  kFault,
  kImage,
  kMapping,
  kHelper,  // Not used. It holds its number.
  kMemoryHash,
  kValue,
  kExit,
  kFirstSyscall = 16,
};

constexpr Tag SyscallTag(int number) {
  return Tag{static_cast<std::uint32_t>(Tag::kFirstSyscall) + number};
}

enum class Divergence : std::uint32_t { kTag, kOutput, kPath, kMemory, kAddress, kPosition };

// Where the supervisor stopped a thread that reached no point, and how a replay knows the place
// and the pass. `words` are ones that change from pass to pass.
struct StopRecord {
  struct Word {
    std::uint64_t address;
    std::uint64_t value;
  };
  std::uint64_t pc;
  std::array<std::uint64_t, 16> registers;
  std::uint64_t vector_digest;
  std::uint64_t memory_hash;
  std::uint16_t planted;             // A SiteRole plus one, or 0.
  std::uint16_t changing_registers;  // A bit for each.
  std::uint32_t word_count;
  std::array<Word, 24> words;
};

// Bytes on their way between the lane that holds the turn and the supervisor. Positions count from
// the start of the journal.
struct JournalRing {
  static constexpr std::uint64_t kSize = 8 << 20;
  std::uint64_t cursor;                 // Where the agent writes or reads next.
  std::atomic<std::uint64_t> limit;     // It must ask the supervisor before it passes this.
  std::atomic<std::uint64_t> complete;  // While recording: whole entries end here.
  bool exhausted;                       // In a replay: `limit` is the end of the journal.
  std::array<std::uint8_t, kSize> bytes;
};

// A recorded clock moves in quanta, which take about a bit each to store, and is exact after a
// longer gap. Between quanta it creeps, since programs calibrate clocks by waiting for a change.
struct JournaledClock {
  static constexpr std::int64_t kQuantum = 1 << 15;
  static constexpr std::int64_t kMaxQuanta = 8;
  static constexpr std::int64_t kCreep = 16;

  // What to store for the reading `real`.
  constexpr std::int64_t Encode(std::int64_t real) const {
    const std::int64_t gap = real - sample;
    return gap >= 0 && gap < kMaxQuanta * kQuantum ? gap / kQuantum : gap;
  }
  // The reading that the guest gets for a stored number.
  constexpr std::int64_t Advance(std::int64_t stored) {
    sample += stored >= 0 && stored < kMaxQuanta ? stored * kQuantum : stored;
    shown = stored < 0 || sample > shown ? sample : shown + kCreep;
    return shown;
  }

  std::int64_t sample;
  std::int64_t shown;
};

}  // namespace samerun
