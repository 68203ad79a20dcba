// The snapshot from which a recording starts once its beginning has been dropped. Its memory is in
// blocks, which are values of their own and are named by their content. docs/formats.md gives the
// layout.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "enforce/shared/layout.h"
#include "schedstore/recording.h"

namespace samerun {

inline constexpr const char* kOriginKey = "origin";
inline constexpr std::string_view kBlockPrefix = "block.";
inline constexpr std::uint64_t kBlockSize = 32 * kPageSize;

// From a multiple of kBlockSize to a value's key. What is not listed is zeros.
using Blocks = std::map<std::uint64_t, std::string>;

struct SavedMapping {
  std::uint64_t start;
  std::uint64_t end;
  int protection;
  std::uint64_t shared_at;  // An offset in kFilesFd, or 0 for private memory.
  bool dont_fork;
  bool wipe_on_fork;
};

struct SavedModule {
  std::uint32_t file;
  std::uint64_t start;
  std::uint64_t end;
  std::uint64_t bias;
};

struct SavedProcess {
  std::uint32_t slot = 0;
  std::string registers;
  std::vector<SavedMapping> mappings;
  Blocks memory;
  std::vector<SavedModule> modules;
  std::string patcher;
};

struct FlightOrigin {
  std::uint64_t agent = 0;     // HashOfAgent() of the one that took it.
  std::int64_t time = 0;       // Nanoseconds since the guest started.
  std::uint64_t position = 0;  // In the journal.
  std::uint32_t holder = 0;
  Blocks state{};   // By offset in the world.
  Blocks shared{};  // By offset in kFilesFd.
  std::vector<SavedProcess> processes{};
};

std::string KeyOfBlock(std::string_view block);
std::set<std::string> KeysOf(const FlightOrigin& origin);
std::string Encode(FlightOrigin origin);
// These two throw UserError if the value is damaged.
FlightOrigin DecodeOrigin(std::string_view value);
// Empty if the recording starts with its guest.
std::optional<FlightOrigin> ReadOrigin(const RecordingReader& recording);

// Copies what a replay needs, which leaves out later snapshots and free space.
void CopyRecording(RecordingReader& from, RecordingWriter& to);

}  // namespace samerun
