// `explore`.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/json_output.h"
#include "enforce/search/board.h"
#include "schedstore/support/counted.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/explore/explore.h"

namespace samerun {
namespace {

namespace fs = std::filesystem;

struct Arguments {
  ExploreOptions options;
  std::string strategy = "portfolio";
  std::string shard = "1/1";
  bool json = false;
};

void Demand(bool holds, const std::string& cause, const std::string& remedy) {
  if (!holds) throw UserError(Cause{cause}, Remedy{remedy});
}

void ParseShard(const std::string& text, ExploreOptions& options) {
  const char* const end = text.data() + text.size();
  std::uint32_t shard = 0;
  std::uint32_t shards = 0;
  const auto [rest, error] = std::from_chars(text.data(), end, shard);
  const bool whole =
      error == std::errc{} && *rest == '/' && std::from_chars(rest + 1, end, shards).ptr == end;
  Demand(whole && shards >= 1 && shard <= shards, "'" + Printable(text) + "' is no shard",
         "write --shard I/N, with I from 1 to N or from 0 to N-1");
  options.shard = shard % shards;
  options.shards = shards;
}

void ChooseRecording(ExploreOptions& options) {
  std::string& path = options.recording;
  const std::string program = fs::path(options.command.at(0)).filename();
  std::error_code error;
  for (int number = 1; path.empty(); ++number) {
    path = fmt::format("{}-failure-{}.rec", program, number);
    if (fs::exists(path, error)) path.clear();
  }
  Demand(options.overwrite || !fs::exists(path, error), Printable(path) + " already exists",
         "name another file, or pass --force");
  Demand(!fs::is_directory(path, error) &&
             access(fs::absolute(path).parent_path().c_str(), W_OK | X_OK) == 0,
         "cannot write " + Printable(path), "give -o a file in a folder that you can write to");
}

void Check(Arguments& arguments) {
  ExploreOptions& options = arguments.options;
  const auto* name = std::ranges::find(kStrategyNames, arguments.strategy);
  Demand(name != kStrategyNames.end(),
         "there is no strategy '" + Printable(arguments.strategy) + "'",
         "choose portfolio, pct, uniform, tiles, sites, walk or exhaustive");
  options.strategy = static_cast<Strategy>(name - kStrategyNames.begin());
  const bool exhaustive = options.strategy == Strategy::kExhaustive;
  ParseShard(arguments.shard, options);
  Demand(options.jobs >= 1 && options.jobs <= kMaxJobs,
         fmt::format("cannot run {} jobs", options.jobs),
         fmt::format("give --jobs a number from 1 to {}", kMaxJobs));
  Demand(options.budget.count() > 0, "the budget is no time at all", "try --budget 10s");
  Demand(options.passing_status <= UINT8_MAX, "no exit status is above 255",
         "give --passing-status a lower number");
  Demand(options.memory_mib >= 16 && options.memory_mib < 1UL << 32,
         fmt::format("cannot limit a run to {} MiB", options.memory_mib),
         "give --memory a number of MiB, from 16 up");
  Demand(options.bound == UINT32_MAX || (exhaustive && options.bound < UINT32_MAX),
         "--bound is for an exhaustive search, and below 2^32",
         "add --strategy exhaustive, or leave --bound out");
  Demand(options.client.empty() || !exhaustive, "a server cannot be searched exhaustively",
         "leave --strategy or --client out");
  Demand(options.client.empty() || options.store.empty(),
         "a server's orders depend on its clients' timing, so they cannot be stored",
         "leave --store out");
  ChooseRecording(options);
}

double RateOf(const ExploreProgress& progress) {
  return progress.seconds > 0 ? static_cast<double>(progress.schedules) / progress.seconds : 0;
}

std::string Describe(const ExploreProgress& progress) {
  return fmt::format("{} in {:.1f} s ({:.0f} a second), about {}",
                     Counted(progress.schedules, "schedule"), progress.seconds, RateOf(progress),
                     Counted(progress.orders, "distinct order"));
}

// One line that is rewritten on a terminal; elsewhere, a line now and then.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (terminal_) fmt::print(stderr, "\r\033[K");
  }

  void Show(const ExploreProgress& progress) {
    if (terminal_) {
      fmt::print(stderr, "\rsamerun: {}\033[K", Describe(progress));
    } else if (progress.seconds >= next_) {
      next_ = progress.seconds + std::min(next_, 60.0);
      Say(Describe(progress));
    }
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  double next_ = 5;
};

std::string DescribeFailure(const Failure& failure) {
  std::string text = "found a failure: " + failure.summary + "\n";
  if (failure.always) {
    text +=
        "The program fails on every schedule that was tried, so look for another cause first.\n";
  } else if (failure.by_default) {
    text += "It fails on the default schedule, with no preemption.\n";
  } else if (failure.preemptions) {
    text +=
        fmt::format("It takes {}{}:\n", Counted(*failure.preemptions, "preemption"),
                    failure.fewest && *failure.preemptions != 0 ? ", and no fewer will do" : "");
  }
  for (std::size_t i = 0; i < failure.story.size(); ++i) {
    text += fmt::format("  {}. {}\n", i + 1, failure.story[i]);
  }
  Report threads = failure.report;
  threads.summary = "The threads at the end:";
  if (!threads.threads.empty()) text += FormatReport(threads) + "\n";
  return text + "To see it again: samerun replay " + Printable(failure.recording) + "\n";
}

std::string DescribeCoverage(const ExploreResult& result, const ExploreOptions& options) {
  if (!result.threaded) return "The program never has two threads, so it has only one schedule.\n";
  const std::string points = fmt::format(
      "Points: synchronization, sleeps, exits and {}; memory is sequentially consistent.\n",
      Counted(result.access_points, "access site"));
  if (options.strategy != Strategy::kExhaustive || !result.repeatable) {
    return "Schedules were sampled, so a failing one may remain. " + points;
  }
  const std::string part = options.shards > 1 ? " of this shard" : "";
  const std::string states = Counted(result.states, "state");
  if (result.exhausted)
    return fmt::format("Exhausted: every schedule{}, {}. {}", part, states, points);
  if (result.covered == 0)
    return fmt::format("Not exhausted: no bound was completed, {}. {}", states, points);
  return fmt::format("Not exhausted: every schedule{} with at most {}, {}. {}", part,
                     Counted(result.covered - 1, "preemption"), states, points);
}

std::string ToText(const ExploreResult& result, const ExploreOptions& options) {
  std::string text = result.failure ? DescribeFailure(*result.failure)
                                    : "found no failure\n" + DescribeCoverage(result, options);
  if (!result.repeatable) {
    text +=
        "The program is not repeatable: one schedule gave different runs, so it depends on "
        "something else, such as random numbers or the time. Each run was recorded instead.\n";
  }
  for (const std::string& note : result.notes) text += "Note: " + note + ".\n";
  return text + (result.interrupted ? "Interrupted after " : "") + Describe(result.progress) + "\n";
}

Json ToJson(const ExploreResult& result, const ExploreOptions& options) {
  Json json{{"found", result.failure.has_value()},
            {"kind", result.failure ? Json(result.failure->kind) : Json()},
            {"schedules", result.progress.schedules},
            {"seconds", result.progress.seconds},
            {"exhausted", result.exhausted},
            {"schedules_per_second", RateOf(result.progress)},
            {"distinct_orders", result.progress.orders},
            {"states", result.states},
            {"preemption_bound", result.covered != 0 ? Json(result.covered - 1) : Json()},
            {"access_points", result.access_points},
            {"from_snapshot", result.rewound},
            {"repeatable", result.repeatable},
            {"interrupted", result.interrupted},
            {"seed", options.seed},
            {"notes", result.notes}};
  if (!result.failure) return json;
  const Failure& failure = *result.failure;
  json.update(Json{{"summary", failure.summary},
                   {"recording", failure.recording},
                   {"strategy", failure.strategy},
                   {"fails_by_default", failure.by_default},
                   {"fails_always", failure.always},
                   {"preemptions", failure.preemptions ? Json(*failure.preemptions) : Json()},
                   {"fewest_preemptions", failure.fewest},
                   {"story", failure.story}});
  return json;
}

int RunSearch(Arguments& arguments) {
  Check(arguments);
  ExploreOptions& options = arguments.options;
  options.input = STDIN_FILENO;
  ExploreResult result;
  {
    ProgressLine line;
    options.on_progress = [&line](const ExploreProgress& progress) { line.Show(progress); };
    result = Explore(options);
    options.on_progress = nullptr;
  }
  if (arguments.json) Say(ToText(result, options));
  fmt::print("{}", arguments.json ? Dump(ToJson(result, options)) : ToText(result, options));
  return result.failure ? 1 : 0;
}

void Declare(Command& command) {
  const auto arguments = std::make_shared<Arguments>();
  ExploreOptions& options = arguments->options;
  command.Option("-o,--output", options.recording,
                 "The recording of a failure (default: PROGRAM-failure-1.rec)");
  command.Flag("-f,--force", options.overwrite, "Overwrite the recording if it exists");
  command.Option("--strategy", arguments->strategy,
                 "portfolio (default), pct, uniform, tiles, sites, walk or exhaustive");
  command.Option("--budget", options.budget, "Search for so long (default 60s)");
  command.Option("--seed", options.seed, "Picks the schedules that are sampled (default 1)");
  command.Option("--jobs", options.jobs, "Search on so many cores (default 1)");
  command.Option("--shard", arguments->shard, "I/N: search only the Ith of N parts");
  command.Option("--bound", options.bound, "The most preemptions in an exhaustive search");
  command.Option("--client", options.client,
                 "The program is a server: run this shell command against it");
  command.Option("--store", options.store, "Ban failing schedules here, and keep a passing one");
  command.Option("--passing-status", options.passing_status,
                 "The exit status of a run that passes (default 0)");
  command.Option(
      "--timeout", options.timeout,
      "A run that takes longer has hung (default: 10s, then 2s plus 20 times the first run)");
  command.Option(
      "--max-delay", options.max_delay,
      "Hold threads up for at most so long, to let sleeps and timeouts end (default 10s)");
  command.Option("--memory", options.memory_mib, "Stop a run that takes more MiB (default 4096)");
  command.Flag("--json", arguments->json, "Print the result as JSON");
  command.Action([arguments] { return RunSearch(*arguments); });
  command.GuestCommand(options.command);
}

const CommandRegistration kExplore(55, "explore", "Search a program's schedules for one that fails",
                                   Declare);

}  // namespace
}  // namespace samerun
