#include "supervisor/explore/findings.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <algorithm>

#include "schedstore/book_codec.h"
#include "schedstore/store.h"
#include "schedstore/support/printable.h"
#include "supervisor/explore/client.h"
#include "supervisor/report/recording_header.h"

namespace samerun {
namespace {

// A search may take hours, in which another can have come to use the name. Returns the one it got.
std::string CreateRecording(const ExploreOptions& options, UniqueFd& file) {
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (options.overwrite ? O_TRUNC : O_EXCL);
  std::string path = options.recording;
  for (int number = 2;; ++number) {
    const int fd = open(path.c_str(), flags, 0600);
    if (fd >= 0) file = UniqueFd(fd);
    if (fd >= 0 || errno != EEXIST) return path;
    path = fmt::format("{}.{}", options.recording, number);
  }
}

// Returns where it went.
std::string KeepRecording(const Taken& taken, const ExploreOptions& options) {
  const UniqueFd source(CheckCall(open(taken.recording.c_str(), O_RDONLY | O_CLOEXEC), "open"));
  UniqueFd copy;
  std::string path = CreateRecording(options, copy);
  struct stat status {};
  ssize_t sent = copy && fstat(copy.get(), &status) == 0 ? 1 : -1;
  if (S_ISREG(status.st_mode)) fchmod(copy.get(), 0600);
  while (sent > 0) sent = sendfile(copy.get(), source.get(), nullptr, 1 << 30);
  if (sent < 0) {
    throw UserError(Cause{fmt::format("found a failure, but cannot write {}: {}", Printable(path),
                                      ErrnoText())},
                    Remedy{"search again with the same seed and another -o"});
  }
  return path;
}

std::string DescribeHang(const Taken& taken, const ExploreOptions& options) {
  if (taken.ending.code == Ending::kMemory) {
    return fmt::format("the program was stopped with over {} MiB of memory (see --memory)",
                       options.memory_mib);
  }
  return fmt::format("the {} was still running after {:.3g} s (see --timeout)",
                     options.client.empty() ? "program" : "client",
                     static_cast<double>(taken.take.limits.time) / kSecond);
}

}  // namespace

Failure KeepFailure(const Taken& taken, const ExploreOptions& options) {
  Failure failure;
  failure.report = ReadProgress(RecordingReader(taken.recording)).report;
  const Ending& ending = taken.ending;
  if (ending.kind == Ending::kSignal) {
    failure.kind = "signal";
    failure.summary = failure.report.kind.empty()
                          ? "the program was killed by " + SignalName(ending.code)
                          : failure.report.summary;
  } else if (ending.kind == Ending::kDeadlock) {
    failure.kind = "deadlock";
    failure.summary = failure.report.kind == "deadlock" ? failure.report.summary
                                                        : "deadlock: no thread can ever run again";
  } else if (ending.kind == Ending::kHang) {
    failure.kind = "hang";
    failure.summary = DescribeHang(taken, options);
  } else {
    failure.kind = "exit";
    failure.summary = fmt::format("the {} exited with status {}",
                                  taken.by_client ? "client" : "program", ending.code);
    if (taken.by_client) failure.summary += ClientOutput(taken.recording);
    failure.report = {};
  }
  if (!options.recording.empty()) failure.recording = KeepRecording(taken, options);
  return failure;
}

std::vector<std::string> Abridge(const std::vector<std::string>& narration) {
  constexpr std::size_t kMostLines = 20;
  std::vector<std::string> story;
  std::size_t left_out = 0;
  for (const std::string& line : narration) {
    const bool matters = narration.size() <= kMostLines || line.starts_with('P');
    if (matters && story.size() < kMostLines) {
      story.push_back(line.substr(1));
    } else {
      ++left_out;
    }
  }
  if (left_out != 0) story.push_back(fmt::format("({} more switches are left out)", left_out));
  return story;
}

void StoreSchedule(const Taken& taken, Verdict verdict, const ExploreOptions& options) {
  if (options.store.empty()) return;
  Book book = DecodeBook(ReadValue(RecordingReader(taken.recording), kLearnedBookKey));
  for (Schedule& schedule : book.schedules) {
    if (schedule.kind != ScheduleKind::kProgram) continue;
    if (verdict == Verdict::kBan) schedule.standing = Standing::kBanned;
    if (verdict == Verdict::kPrefer) schedule.hits = 0;
  }
  Store(options.store, Store::Access::kReadWrite).Merge(book);
}

}  // namespace samerun
