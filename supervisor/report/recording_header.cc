#include "supervisor/report/recording_header.h"

#include "schedstore/support/fields.h"

namespace samerun {
namespace {

// Each layout is given once, for a FieldWriter and a FieldReader.
void StartFields(auto& fields, RecordingStart& start) {
  Setup& setup = start.setup;
  fields(start.command, start.cpu_features, start.time, start.frozen, start.approved_only);
  fields(setup.pid, setup.uid, setup.ignored_signals, setup.signal_mask);
  for (auto& word : setup.open_descriptors) fields(word);
  for (auto& fd : setup.own_fds) fields(fd);
  fields(setup.window_size, setup.window_timeout, setup.portable, setup.vector_state);
  fields(setup.chaos, setup.chaos_strategy, setup.chaos_seed);
}

void ReportFields(auto& fields, Report& report) {
  fields(report.kind, report.summary, report.thread);
  fields.List(report.threads, [&fields](ThreadReport& thread) {
    fields(thread.id, thread.pid, thread.name, thread.activity);
    fields.List(thread.stack, [&fields](StackFrame& frame) {
      fields(frame.pc, frame.module, frame.offset, frame.function, frame.file, frame.line);
    });
  });
}

}  // namespace

std::string Encode(const RecordingStart& start) {
  FieldWriter out;
  RecordingStart copy = start;
  StartFields(out, copy);
  return out.Take();
}

std::string Encode(const RecordingProgress& progress) {
  FieldWriter out;
  out.Varint(progress.duration);
  out.Varint(progress.status ? *progress.status + 1 : 0);
  out.String(progress.cut);
  Report report = progress.report;
  ReportFields(out, report);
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
  FieldReader in(bytes, "the start of the recording");
  RecordingStart start;
  StartFields(in, start);
  if (start.command.empty()) in.Fail("it has no command");
  for (const int fd : start.setup.own_fds) {
    if (fd <= STDERR_FILENO || fd >= static_cast<int>(kMaxDescriptors))
      in.Fail("a descriptor is out of range");
  }
  return start;
}

RecordingProgress ReadProgress(const RecordingReader& recording) {
  const std::string bytes = ReadValue(recording, kProgressKey);
  FieldReader in(bytes, "the summary of the recording");
  RecordingProgress progress;
  progress.duration = static_cast<std::int64_t>(in.Varint<std::uint64_t>(INT64_MAX));
  if (const unsigned status = in.Varint<unsigned>(1 << 16)) progress.status = status - 1;
  progress.cut = in.String();
  ReportFields(in, progress.report);
  for (const auto& [name, field] : kStatsFields)
    progress.stats.*field = in.empty() ? 0 : in.Varint();
  return progress;
}

}  // namespace samerun
