#include "enforce/runtime/journal.h"

#include <algorithm>
#include <cstring>

namespace samerun::agent::journal {
namespace {

constexpr JournalRing& ring = control.journal;
constexpr std::uint64_t kLongestHeader = 16;

std::uint8_t& At(std::uint64_t position) { return ring.bytes[position % JournalRing::kSize]; }

// How many bytes may be used from the cursor on: at least one.
std::uint64_t Room() {
  while (ring.cursor >= ring.limit.load(std::memory_order_acquire)) Ask(Request::kJournal, 1);
  return ring.limit.load(std::memory_order_relaxed) - ring.cursor;
}

std::uint8_t Byte(std::uint8_t live) {
  Room();
  std::uint8_t& byte = At(ring.cursor++);
  if (!Replaying()) byte = live;
  return byte;
}

// Notes whether the next entry is one that no call of the guest's would ask for.
void LookAhead() {
  if (ring.limit - ring.cursor < kLongestHeader && !ring.exhausted) Ask(Request::kJournal, 0);
  control.next_async_point = 0;
  const std::uint64_t start = ring.cursor;
  // A recording that was cut ends here: past it, the guest might never ask for input again.
  if (start == ring.limit) Room();
  const std::uint8_t tag = At(start);
  if (tag > static_cast<std::uint8_t>(Tag::kStop)) return;
  ++ring.cursor;
  control.next_async_point = AsyncPosition(Number(0), Tag{tag});
  ring.cursor = start;
}

}  // namespace

void Diverge(Divergence kind, std::uint64_t expected, std::uint64_t seen) {
  for (;;) Ask(Request::kDiverged, kind, expected, seen);
}

std::uint64_t Number(std::uint64_t live) {
  if (!Journaling()) return live;
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const std::uint64_t rest = live >> shift;
    const std::uint8_t byte = Byte((rest & 0x7f) | (rest > 0x7f ? 0x80 : 0));
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

std::int64_t Signed(std::int64_t live) {
  const std::uint64_t folded = Number(static_cast<std::uint64_t>(live) << 1 ^ (live >> 63));
  return static_cast<std::int64_t>(folded >> 1 ^ -(folded & 1));
}

void Begin(Tag tag) {
  const std::uint64_t recorded = Number(Word(tag));
  if (recorded != Word(tag)) Diverge(Divergence::kTag, recorded, Word(tag));
}

void BeginAsync(Tag tag) {
  Begin(tag);
  Number(state.points);
}

void Bytes(std::uint64_t address, std::uint64_t size) {
  while (size > 0 && Journaling()) {
    const std::uint64_t piece =
        std::min({size, Room(), JournalRing::kSize - ring.cursor % JournalRing::kSize,
                  PageFloor(address) + 16 * kPageSize - address});
    const GuestPtr<std::uint8_t> memory(address);
    // Memory that the kernel did not get to may be unmapped, in the replay as in the recording.
    if (Replaying()) {
      memory.Store(&At(ring.cursor), piece);
    } else if (!memory.Load(&At(ring.cursor), piece)) {
      std::memset(&At(ring.cursor), 0, piece);
    }
    ring.cursor += piece;
    address += piece;
    size -= piece;
  }
}

void End() {
  if (Replaying()) {
    LookAhead();
  } else if (Journaling()) {
    ring.complete.store(ring.cursor, std::memory_order_release);
  }
}

void EndLast() {
  if (!Replaying()) End();
}

void FoldBytes(std::uint64_t address, std::uint64_t size) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(address);
  const auto word = [bytes](std::uint64_t offset) {
    std::uint64_t value = 0;
    __builtin_memcpy(&value, bytes + offset, sizeof value);
    return value;
  };
  // Independent sums keep the CPU's pipeline full.
  std::array<std::uint32_t, 3> sums{state.checksum, 0, 0};
  std::uint64_t offset = 0;
  for (; offset + 24 <= size; offset += 24) {
    sums[0] = Checksum(sums[0], word(offset));
    sums[1] = Checksum(sums[1], word(offset + 8));
    sums[2] = Checksum(sums[2], word(offset + 16));
  }
  for (; offset < size; ++offset) sums[0] = Checksum(sums[0], bytes[offset]);
  state.checksum = Checksum(sums[0], std::uint64_t{sums[1]} << 32 | sums[2]);
}

void Verify(Divergence kind) {
  if (!Journaling()) return;
  const std::uint16_t seen = state.checksum;
  const std::uint16_t low = Byte(seen);
  const std::uint16_t recorded = low | Byte(seen >> 8) << 8;
  if (recorded != seen) Diverge(kind, recorded, seen);
}

void VerifyMemory() {
  const std::uint64_t seen = Ask(Request::kHashMemory);
  Begin(Tag::kMemoryHash);
  Verify(Divergence::kPath);
  const std::uint64_t recorded = Number(seen);
  if (recorded != seen) Diverge(Divergence::kMemory, recorded, seen);
  End();
}

}  // namespace samerun::agent::journal
