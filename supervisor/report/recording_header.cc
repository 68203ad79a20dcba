#include "supervisor/report/recording_header.h"

namespace samerun {
namespace {

void PutStrings(ByteWriter& out, const std::vector<std::string>& strings) {
  out.Varint(strings.size());
  for (const std::string& text : strings) out.String(text);
}

std::vector<std::string> TakeStrings(ByteReader& in) {
  std::vector<std::string> strings;
  for (std::size_t count = in.Count(); count > 0; --count) strings.push_back(in.String());
  return strings;
}

// Lists the numbers once, for writing and for reading.
template <typename Start, typename Visit>
void ForEachNumber(Start& start, Visit visit) {
  auto& setup = start.setup;
  visit(start.time);
  visit(start.frozen);
  visit(start.approved_only);
  visit(setup.pid);
  visit(setup.uid);
  visit(setup.ignored_signals);
  visit(setup.signal_mask);
  for (auto& word : setup.open_descriptors) visit(word);
  for (auto& fd : setup.own_fds) visit(fd);
  visit(setup.window_size);
  visit(setup.window_timeout);
  visit(setup.portable);
  visit(setup.vector_state);
  visit(setup.chaos);
  visit(setup.chaos_strategy);
  visit(setup.chaos_seed);
}

}  // namespace

std::string Encode(const RecordingStart& start) {
  ByteWriter out;
  PutStrings(out, start.command);
  PutStrings(out, start.cpu_features);
  ForEachNumber(start, [&out](auto number) { out.Varint(static_cast<std::uint64_t>(number)); });
  return out.Take();
}

std::string Encode(const RecordingProgress& progress) {
  ByteWriter out;
  out.Varint(progress.duration);
  out.Varint(progress.status ? *progress.status + 1 : 0);
  out.String(progress.cut);
  Encode(progress.report, out);
  for (const auto& [name, field] : kStatsFields) out.Varint(progress.stats.*field);
  return out.Take();
}

std::string ReadValue(const RecordingReader& recording, const char* key) {
  std::optional<std::string> value = recording.Get(key);
  if (!value) {
    throw UserError(
        Cause{std::string(
                  "the recording is damaged or was cut before its guest started: it has no '") +
              key + "'"},
        Remedy{"use an intact copy of the file, or record again"});
  }
  return *std::move(value);
}

RecordingStart ReadStart(const RecordingReader& recording) {
  const std::string bytes = ReadValue(recording, kStartKey);
  ByteReader in(bytes, "the start of the recording");
  RecordingStart start;
  start.command = TakeStrings(in);
  if (start.command.empty()) in.Fail("it has no command");
  start.cpu_features = TakeStrings(in);
  ForEachNumber(start, [&in]<typename T>(T& number) { number = static_cast<T>(in.Varint()); });
  for (const int fd : start.setup.own_fds) {
    if (fd <= STDERR_FILENO || fd >= static_cast<int>(kMaxDescriptors))
      in.Fail("a descriptor is out of range");
  }
  return start;
}

RecordingProgress ReadProgress(const RecordingReader& recording) {
  const std::string bytes = ReadValue(recording, kProgressKey);
  ByteReader in(bytes, "the summary of the recording");
  RecordingProgress progress;
  progress.duration = static_cast<std::int64_t>(in.Varint<std::uint64_t>(INT64_MAX));
  if (const unsigned status = in.Varint<unsigned>(1 << 16)) progress.status = status - 1;
  progress.cut = in.String();
  progress.report = DecodeReport(in);
  for (const auto& [name, field] : kStatsFields)
    progress.stats.*field = in.empty() ? 0 : in.Varint();
  return progress;
}

}  // namespace samerun
