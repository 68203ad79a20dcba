// `run` and `record`.
#include <fcntl.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <random>

#include "cli/command.h"
#include "cli/duration.h"
#include "cli/json_output.h"
#include "cli/output_file.h"
#include "cli/races_command.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "schedstore/support/unique_fd.h"
#include "supervisor/lanes/lane_planner.h"
#include "supervisor/live/launch.h"

namespace samerun {
namespace {

constexpr std::uint64_t kNoSeed = UINT64_MAX;

struct Arguments {
  LiveOptions live;
  std::string stats;
  std::string keep;
  bool chaos = false;
  std::uint64_t seed = kNoSeed;
  bool no_check = false;
};

// A slip of the keyboard must not replace a store or a recording with something else.
void CheckFileNames(const Arguments& arguments) {
  const LiveOptions& live = arguments.live;
  RefuseDatabase(arguments.stats, "--stats");
  RefuseDatabase(live.metrics, "--metrics");
  std::map<std::filesystem::path, std::string> options;
  for (const auto& [option, path] : {std::pair{"--output", live.recording},
                                     {"--store", live.store},
                                     {"--stats", arguments.stats},
                                     {"--metrics", live.metrics}}) {
    if (path.empty()) continue;
    std::error_code unusable;  // Opening the file reports that.
    const auto file = weakly_canonical(std::filesystem::absolute(path, unusable), unusable);
    if (const auto [other, is_new] = options.emplace(file, option); !is_new && !unusable) {
      throw UserError(Cause{other->second + " and " + option + " both name " + Printable(path)},
                      Remedy{"give each its own file"});
    }
  }
}

// The supervisor inherits no descriptor but stderr, so it reaches the others through this process.
std::optional<std::string> OwnDescriptorPath(std::string path) {
  constexpr std::string_view kFolder = "/dev/fd/";
  if (path == "/dev/stdout") path = "/dev/fd/1";
  if (path == "/dev/stderr") path = "/dev/fd/2";
  if (!path.starts_with(kFolder)) return std::nullopt;
  return "/proc/" + std::to_string(getpid()) + "/fd/" + path.substr(kFolder.size());
}

// Finds out now, not after a week of serving, that the file cannot be written.
void WriteStatsAtEnd(const std::string& path, LiveOptions& options) {
  if (!UniqueFd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666))) {
    throw UserError(Cause{"cannot write " + Printable(path) + ": " + ErrnoText()},
                    Remedy{"give --stats a file in a folder that you can write to"});
  }
  // The supervisor may have given up root by the end.
  const auto file = std::make_shared<std::ofstream>();
  options.on_start = [path, file, stream = OwnDescriptorPath(path)] {
    file->open(stream.value_or(path), stream ? std::ios::app : std::ios::trunc);
  };
  options.on_finish = [path, file](const Stats& stats) {
    if (!(*file << StatsText(stats) << std::flush)) {
      Say("cannot write " + Printable(path) + ": " + ErrnoText());
    }
  };
}

void SetUpChaos(Arguments& arguments) {
  if (!arguments.chaos && arguments.seed != kNoSeed) {
    throw UserError(Cause{"--seed has no effect without --chaos"},
                    Remedy{"add --chaos, or leave --seed out"});
  }
  if (!arguments.chaos) return;
  LiveOptions& live = arguments.live;
  live.chaos = Chaos::Span::kAlways;
  live.chaos_seed = arguments.seed != kNoSeed ? arguments.seed : std::random_device()();
  if (arguments.seed == kNoSeed && !live.quiet) {
    Say("chaos with --seed " + std::to_string(live.chaos_seed));
  }
}

void CheckAtEnd(LiveOptions& options) {
  // The supervisor may have given up root by the end.
  const auto files = std::make_shared<std::pair<UniqueFd, UniqueFd>>();
  options.on_start = [&options, files, before = options.on_start] {
    if (before) before();
    files->first = UniqueFd(open(options.recording.c_str(), O_RDONLY | O_CLOEXEC));
    files->second = UniqueFd(open(options.store.c_str(), O_RDWR | O_CLOEXEC));
  };
  const auto interrupt = std::make_shared<InterruptWatch>();
  options.before_detaching = [interrupt] {
    interrupt->Start();
    return interrupt->fd();
  };
  options.on_finish = [&options, files, interrupt, before = options.on_finish](const Stats& stats) {
    if (before) before(stats);
    CheckAfterRecording(files->first.get(), files->second.get(), *interrupt, options.quiet);
  };
}

Keep ParseKeep(const std::string& text) {
  const std::optional<std::uint64_t> size = ParseSize(text);
  Keep keep{Keep::kBytes, size.value_or(0)};
  try {
    if (!size) keep = {Keep::kNanoseconds, static_cast<std::uint64_t>(ParseDuration(text).count())};
  } catch (const UserError&) {
    throw UserError(Cause{"--keep cannot be '" + Printable(text) + "'"},
                    Remedy{"give a duration such as 90s or 5m, or a size such as 500MB or 2GiB"});
  }
  if (keep.amount < (size ? 10'000 : 10 * kMillisecond)) {
    throw UserError(Cause{"--keep " + text + " is too little"},
                    Remedy{"keep at least 10ms or 10KB"});
  }
  return keep;
}

int Start(Arguments& arguments) {
  LiveOptions& live = arguments.live;
  if (live.lanes > kMaxLanes) {
    throw UserError(Cause{"--lanes is too large"},
                    Remedy{"ask for at most " + std::to_string(kMaxLanes)});
  }
  CheckFileNames(arguments);
  SetUpChaos(arguments);
  if (!arguments.keep.empty()) live.keep = ParseKeep(arguments.keep);
  if (!arguments.stats.empty()) WriteStatsAtEnd(arguments.stats, live);
  if (!live.recording.empty() && !live.store.empty() && !live.frozen && !arguments.no_check) {
    CheckAtEnd(live);
  }
  return Launch(live);
}

std::shared_ptr<Arguments> DeclareShared(Command& command) {
  auto arguments = std::make_shared<Arguments>();
  LiveOptions& live = arguments->live;
  command.Flag("--frozen", live.frozen, "Follow the store and add nothing to it");
  command.Flag("--approved-only", live.approved_only,
               "Follow approved schedules alone; count the rest as misses");
  command.Option("--stats", arguments->stats, "Write the run's counts to this file, as JSON");
  command.Option("--metrics", live.metrics,
                 "Keep the counts in this file, in Prometheus text format");
  command.Option("--window-size", live.window_size,
                 "Wait for so many clients' requests before opening a window");
  command.Option("--window-timeout", live.window_timeout,
                 "Wait no longer than this for a full window (default 1ms)");
  command.Flag("--randomize-addresses", live.randomize_addresses,
               "Keep address randomization on; addresses are then an input");
  command.Flag("-q,--quiet", live.quiet, "Print no summary at exit");
  command.Action([arguments] { return Start(*arguments); });
  command.GuestCommand(live.command);
  return arguments;
}

void DeclareRun(Command& command) {
  const auto arguments = DeclareShared(command);
  command.Option(
      "--store", arguments->live.store,
      "The schedule store (default: one for each program, under $XDG_STATE_HOME/samerun)");
  command.Option("--lanes", arguments->live.lanes,
                 "How many threads may compute at once (default: one, or all cores for a program "
                 "that was checked for races and gains)");
}

void DeclareRecord(Command& command) {
  const auto arguments = DeclareShared(command);
  LiveOptions& live = arguments->live;
  command.Option("-o,--output", live.recording, "The recording to write", Command::kRequired);
  command.Flag("-f,--force", live.overwrite, "Overwrite the recording if it exists");
  command.Option("--store", live.store, "Follow this schedule store, and add to it");
  command.Flag("--no-check", arguments->no_check,
               "With --store, do not check the recording for races");
  command.Flag("--chaos", arguments->chaos, "Switch threads at random, to bring out rare bugs");
  command.Option("--seed", arguments->seed, "Repeat the choices of an earlier run with --chaos");
  command.Option("--keep", arguments->keep,
                 "Keep only the last DURATION (60s) or SIZE (500MB) of the run");
  command.Flag("--portable", live.portable, "Show the guest no CPU feature past x86-64-v3");
}

const CommandRegistration kRun(10, "run", "Run a program deterministically", DeclareRun);
const CommandRegistration kRecord(20, "record", "Run a program and record it", DeclareRecord);

}  // namespace
}  // namespace samerun
