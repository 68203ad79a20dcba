// The one door for inputs. Each function takes a value as seen live, and returns the one to use:
// the same while running or recording, the recorded one in a replay. So a replay runs the very code
// that the recording ran.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"

namespace samerun::agent::journal {

// Starts an entry. A replay stops here if the recording has another kind next.
void Begin(Tag tag);
std::uint64_t Number(std::uint64_t live);
std::int64_t Signed(std::int64_t live);
// Records this memory, or overwrites it.
void Bytes(std::uint64_t address, std::uint64_t size);
template <typename T>
void Object(T& object) {
  Bytes(Word(&object), sizeof(T));
}
void End();
// Ends a process's last entry, which may be the last of all.
void EndLast();

// A whole entry of one number. `read` is not called in a replay.
template <typename Read>
std::int64_t Input(Tag tag, Read read) {
  if (!Journaling()) return read();
  const std::int64_t live = Replaying() ? 0 : read();
  Begin(tag);
  const std::int64_t value = Signed(live);
  End();
  return value;
}

// Folds what the guest does into the running checksum.
inline void Fold(std::uint64_t value) { state.checksum = Checksum(state.checksum, value); }
void FoldBytes(std::uint64_t address, std::uint64_t size);
// Within an entry: records the checksum, or compares it.
void Verify(Divergence kind);
// A whole entry that records or compares a hash of the process's memory.
void VerifyMemory();
[[noreturn]] void Diverge(Divergence kind, std::uint64_t expected, std::uint64_t seen);

constexpr std::uint64_t AsyncPosition(std::uint64_t points, Tag tag) {
  return (points + 1) << 1 | static_cast<std::uint64_t>(tag);  // Never 0.
}
// Events that come between points are entered with the count of points so far.
void BeginAsync(Tag tag);
inline bool AsyncIsDue(Tag tag) {
  return control.next_async_point == AsyncPosition(state.points, tag);
}

}  // namespace samerun::agent::journal
