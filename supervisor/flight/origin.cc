#include "supervisor/flight/origin.h"

#include <fmt/core.h>
#include <xxhash.h>

#include "schedstore/support/fields.h"

namespace samerun {
namespace {

constexpr const char* kWhat = "the recording's snapshot";

void Fields(auto& io, FlightOrigin& origin) {
  const auto blocks = [&io](Blocks& map) {
    io.Map(map, [&io](std::uint64_t& start, std::string& key) { io(start, key); });
  };
  io(origin.agent, origin.time, origin.position, origin.holder);
  blocks(origin.state);
  blocks(origin.shared);
  io.List(origin.processes, [&](SavedProcess& process) {
    io(process.slot, process.registers);
    io.List(process.mappings, [&io](SavedMapping& it) {
      io(it.start, it.end, it.protection, it.shared_at, it.dont_fork, it.wipe_on_fork);
    });
    blocks(process.memory);
    io.List(process.modules, [&io](SavedModule& it) { io(it.file, it.start, it.end, it.bias); });
    io(process.patcher);
  });
}

}  // namespace

std::string KeyOfBlock(std::string_view block) {
  const XXH128_hash_t hash = XXH3_128bits(block.data(), block.size());
  return fmt::format("{}{:016x}{:016x}", kBlockPrefix, hash.high64, hash.low64);
}

std::set<std::string> KeysOf(const FlightOrigin& origin) {
  std::set<std::string> keys;
  const auto add = [&keys](const Blocks& blocks) {
    for (const auto& [start, key] : blocks) keys.insert(key);
  };
  add(origin.state);
  add(origin.shared);
  for (const SavedProcess& process : origin.processes) add(process.memory);
  return keys;
}

std::string Encode(FlightOrigin origin) {
  FieldWriter out;
  Fields(out, origin);
  return out.Take();
}

FlightOrigin DecodeOrigin(std::string_view value) {
  FieldReader in(value, kWhat);
  FlightOrigin origin;
  Fields(in, origin);
  in.ExpectEnd();
  std::set<std::uint32_t> slots;
  for (const SavedProcess& process : origin.processes) {
    if (process.slot >= kMaxProcesses || !slots.insert(process.slot).second) {
      in.Fail("a process has no slot of its own");
    }
  }
  if (!slots.contains(origin.holder)) in.Fail("no process holds the turn");
  return origin;
}

std::optional<FlightOrigin> ReadOrigin(const RecordingReader& recording) {
  const std::optional<std::string> value = recording.Get(kOriginKey);
  if (!value) return std::nullopt;
  FlightOrigin origin = DecodeOrigin(*value);
  if (origin.position < recording.log_start() || origin.position > recording.log_size()) {
    FieldReader(*value, kWhat).Fail("it lies outside the journal");
  }
  return origin;
}

void CopyRecording(RecordingReader& from, RecordingWriter& to) {
  const FlightOrigin origin = ReadOrigin(from).value_or(FlightOrigin{});
  const std::set<std::string> needed = KeysOf(origin);
  for (const std::string& key : from.keys()) {
    if (key.starts_with(kBlockPrefix) && !needed.contains(key)) continue;
    to.Set(key, from.Get(key).value_or(""));
  }
  std::vector<std::byte> bytes;
  for (const RecordingReader::File& file : from.files()) {
    bytes.clear();
    from.ReadFile(file.id, [&bytes](std::uint64_t, std::span<const std::byte> piece) {
      bytes.insert(bytes.end(), piece.begin(), piece.end());
    });
    to.AddFile(file.id, file.path, bytes);
  }
  to.DropLog(origin.position);
  bytes.resize(kMiB);
  for (std::uint64_t at = origin.position; at < from.log_size();) {
    const std::size_t size = from.ReadLog(at, bytes);
    to.AppendLog(std::span(bytes).first(size));
    at += size;
  }
}

}  // namespace samerun
