// What the writer and the reader of recordings agree on.
#pragma once

#include <xxhash.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "schedstore/format/hash.h"
#include "schedstore/sqlite/file_format.h"

namespace samerun {

inline constexpr std::string_view kRecordingTables[] = {
    "CREATE TABLE summary(complete INTEGER, checksum INTEGER)",
    "CREATE TABLE streams(id INTEGER PRIMARY KEY, kind INTEGER, number INTEGER, name TEXT,"
    " size INTEGER)",
    "CREATE TABLE chunks(id INTEGER PRIMARY KEY, stream INTEGER, start INTEGER, size INTEGER,"
    " checksum INTEGER, data BLOB)",
};

inline constexpr FileFormat kRecordingFormat{
    .noun = "recording",
    .application_id = kRecordingApplicationId,
    .version = 1,
    .tables = kRecordingTables,
    .damage_remedy = "copy it again once its recorder has ended, or record again"};

inline constexpr std::size_t kMaxChunkSize = 1 << 20;  // Before compression.
inline constexpr std::uint64_t kMaxValueSize = 1 << 30;
inline constexpr std::size_t kMaxStreamNameSize = 1 << 13;
inline constexpr std::size_t kMaxStreams = 1 << 20;

enum class StreamKind : std::uint8_t { kLog, kValue, kFile };

// A run of bytes, stored in chunks.
struct StreamRow {
  std::uint64_t id = 0;
  StreamKind kind{};
  std::uint32_t number = 0;  // A file's id.
  std::string name;          // A file's path, a value's key, or in decimal where the log starts.
  std::uint64_t size = 0;
};

// The summary's checksum is the sum of this over all streams, plus 1 if the recording is complete.
inline std::uint64_t StreamChecksum(const StreamRow& stream) {
  const std::uint64_t seed =
      Mix(Mix(stream.id, static_cast<std::uint64_t>(stream.kind)), Mix(stream.number, stream.size));
  return XXH3_64bits_withSeed(stream.name.data(), stream.name.size(), seed);
}

// It covers the chunk's place as well, so a chunk is valid nowhere else.
inline std::uint64_t ChunkChecksum(std::uint64_t stream, std::uint64_t start, std::uint64_t size,
                                   std::span<const std::byte> compressed) {
  return XXH3_64bits_withSeed(compressed.data(), compressed.size(), Mix(Mix(stream, start), size));
}

}  // namespace samerun
