#include <fmt/chrono.h>
#include <fmt/core.h>
#include <sys/wait.h>

#include <memory>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/json_output.h"
#include "cli/timeline/page.h"
#include "schedstore/support/counted.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/flight/origin.h"
#include "supervisor/report/recording_header.h"

namespace samerun {
namespace {

struct Arguments {
  std::string recording;
  std::string html;
  bool json = false;
  bool races = false;
  bool no_races = false;
};

struct Contents {
  explicit Contents(const RecordingReader& recording)
      : start(ReadStart(recording)),
        progress(ReadProgress(recording)),
        cut(!recording.complete() || !progress.cut.empty()),
        journal_bytes(recording.log_size() - recording.log_start()),
        dropped(static_cast<double>(ReadOrigin(recording).value_or(FlightOrigin{}).time) / kSecond),
        files(recording.files()) {}

  double seconds() const { return static_cast<double>(progress.duration) / kSecond; }
  std::string Ending() const {
    if (!progress.status) return "unknown";
    const int status = *progress.status;
    return WIFEXITED(status) ? fmt::format("exited with {}", WEXITSTATUS(status))
                             : "killed by " + SignalName(WTERMSIG(status));
  }

  RecordingStart start;
  RecordingProgress progress;
  bool cut;
  std::uint64_t journal_bytes;
  double dropped;  // Seconds.
  std::vector<RecordingReader::File> files;
};

Json ToJson(const Contents& contents) {
  const Report& report = contents.progress.report;
  const std::optional<int> status = contents.progress.status;
  Json json{{"command", contents.start.command},
            {"started", contents.start.time},
            {"seconds", contents.seconds()},
            {"dropped_seconds", contents.dropped},
            {"ending", contents.Ending()},
            {"cut", contents.cut},
            {"cpu_features", contents.start.cpu_features},
            {"journal_bytes", contents.journal_bytes},
            {"failure", nullptr},
            {"threads", Json::array()}};
  for (const auto& [name, field] : kStatsFields) json[name] = contents.progress.stats.*field;
  if (!report.kind.empty()) {
    json["failure"] = {
        {"kind", report.kind}, {"summary", report.summary}, {"thread", report.thread}};
  } else if (status && *status != 0) {
    json["failure"] = {{"kind", WIFEXITED(*status) ? "exit" : "signal"},
                       {"summary", contents.Ending()},
                       {"thread", 1}};
  }
  for (const ThreadReport& thread : report.threads) {
    json["threads"].push_back({{"id", thread.id},
                               {"pid", thread.pid},
                               {"name", thread.name},
                               {"activity", thread.activity},
                               {"stack", samerun::ToJson(thread.stack)}});
  }
  json["files"] = Json::array();
  for (const auto& file : contents.files) {
    json["files"].push_back({{"path", file.path}, {"size", file.size}});
  }
  return json;
}

void PrintText(const Contents& contents) {
  const RecordingProgress& progress = contents.progress;
  std::string command;
  for (const std::string& word : contents.start.command) command += " " + Printable(word);
  constexpr std::int64_t kLatest = 1L << 37;
  fmt::print("command: {}\nstarted:  {:%F %T} UTC\nduration: {:.3f} s\nending:   {}\n", command,
             fmt::gmtime(std::clamp<std::int64_t>(contents.start.time, 0, kLatest)),
             contents.seconds(), contents.Ending());
  fmt::print("threads:  {}\nwindows:  {} ({} with requests; {})\nfiles:    {}\n",
             progress.stats.threads, progress.stats.admissions, progress.stats.windows,
             Counted(progress.stats.requests, "request"), contents.files.size());
  if (contents.dropped > 0) {
    fmt::print("kept:     the last {:.3f} s\n", contents.seconds() - contents.dropped);
  }
  if (contents.cut) {
    fmt::print("cut:      {}\n",
               progress.cut.empty()
                   ? "the recorder was killed, or its disk was full, or it is still running"
                   : Printable(progress.cut));
  }
  if (!progress.report.kind.empty()) fmt::print("\n{}\n", FormatReport(progress.report));
}

int Show(const Arguments& arguments) {
  if (arguments.races && arguments.no_races) {
    throw UserError(Cause{"--races and --no-races were both given"}, Remedy{"choose one"});
  }
  if (arguments.races && arguments.html.empty()) {
    throw UserError(Cause{"--races has no effect without --html"},
                    Remedy{"add --html FILE, or use `samerun races`"});
  }
  if (!arguments.html.empty()) {
    WriteTimelinePage(arguments.recording, arguments.html,
                      arguments.no_races ? WithRaces::kNo
                      : arguments.races  ? WithRaces::kYes
                                         : WithRaces::kIfShort);
  }
  const RecordingReader recording(arguments.recording);
  recording.Verify();
  const Contents contents(recording);
  if (arguments.json) {
    fmt::print("{}", Dump(ToJson(contents)));
  } else {
    PrintText(contents);
  }
  return 0;
}

void Declare(Command& command) {
  auto arguments = std::make_shared<Arguments>();
  command.Option("REC", arguments->recording, "The recording", Command::kRequired);
  command.Flag("--json", arguments->json, "Print JSON");
  command.Option("--html", arguments->html, "Replay it, and write its timeline to this file");
  command.Flag("--races", arguments->races, "Put races on the timeline, even of a long recording");
  command.Flag("--no-races", arguments->no_races, "Leave races out, even of a short one");
  command.Action([arguments] { return Show(*arguments); });
}

const CommandRegistration kShow(40, "show", "Describe a recording and how its guest ended",
                                Declare);

}  // namespace
}  // namespace samerun
