#include "cli/trial/trial.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <climits>
#include <fstream>

#include "cli/trial/journal.h"
#include "cli/trial/json.h"
#include "cli/trial/report.h"
#include "cli/trial/runner.h"
#include "schedstore/format/hash.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun::trial {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int kErrorsInARowToStop = 3;

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  CheckCall(gethostname(name.data(), HOST_NAME_MAX), "gethostname");
  return name.data();
}

// One line on stderr: redrawn on a terminal, and repeated now and then in a log.
class Progress {
 public:
  explicit Progress(std::size_t total) : total_(total) {}

  void Count(const RunResult& run) {
    ++done_;
    if (run.failed()) ++failed_;
    const Clock::time_point now = Clock::now();
    if (!terminal_ && done_ < total_ && now - last_shown_ < std::chrono::seconds(10)) return;
    last_shown_ = now;
    const auto left = (now - start_) / done_ * (total_ - done_);
    const std::string line = fmt::format("{} of {} runs done, {} failed, about {} s left", done_,
                                         total_, failed_, left / std::chrono::seconds(1));
    if (terminal_) {
      // Leaves the cursor at the start, so that the next message replaces this one.
      fmt::print(stderr, "\x1b[Ksamerun: {}\r{}", line, done_ == total_ ? "\x1b[K" : "");
    } else {
      Say(line);
    }
  }

 private:
  std::size_t total_;
  std::size_t done_ = 0;
  std::size_t failed_ = 0;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

std::vector<PlannedRun> MissingRuns(const Spec& spec, const fs::path& folder) {
  std::set<std::pair<std::size_t, int>> done;
  for (const RunResult& run : ReadJournal(folder, spec).runs) {
    if (run.outcome != Outcome::kError) done.emplace(run.arm, run.number);
  }
  std::vector<PlannedRun> plan = PlanRuns(spec);
  std::erase_if(plan, [&](const PlannedRun& run) { return done.contains({run.arm, run.number}); });
  if (!done.empty()) {
    Say(fmt::format("resuming {}: {} runs are done and {} are left", folder.string(), done.size(),
                    plan.size()));
  }
  return plan;
}

RunResult RunPlanned(const Spec& spec, PlannedRun planned, const fs::path& folder,
                     Processes& processes) {
  const std::string host = HostName();
  // Hosts whose results will be merged must not repeat each other's chaos.
  const std::uint64_t host_seed = XXH3_64bits_withSeed(host.data(), host.size(), spec.seed);
  const fs::path arm_folder = fmt::format("arm-{}", planned.arm + 1);
  const fs::path run_folder = arm_folder / fmt::format("run-{}", planned.number);
  const RunSetup setup{.samerun = fs::read_symlink("/proc/self/exe"),
                       .folder = folder / run_folder,
                       .store = folder / arm_folder / "store.db",
                       .number = planned.number,
                       .seed = Mix(Mix(host_seed, planned.arm), planned.number) >> 11};
  RunResult run = RunOnce(spec.arms[planned.arm], setup, processes);
  run.arm = planned.arm;
  run.number = planned.number;
  run.host = host;
  run.seed = setup.seed;
  if (run.outcome == Outcome::kPassed) {
    remove_all(setup.folder);
  } else {
    run.folder = run_folder;
  }
  return run;
}

void RunMissing(const Spec& spec, const fs::path& folder, Journal& journal) {
  const std::vector<PlannedRun> plan = MissingRuns(spec, folder);
  Processes processes;
  Progress progress(plan.size());
  std::vector<int> errors_in_a_row(spec.arms.size());
  for (const PlannedRun& planned : plan) {
    const RunResult run = RunPlanned(spec, planned, folder, processes);
    journal.Append(run);
    progress.Count(run);
    int& errors = errors_in_a_row[run.arm];
    errors = run.outcome == Outcome::kError ? errors + 1 : 0;
    if (errors == 0) continue;
    Say(Printable(fmt::format("run {} of '{}' cannot be judged: {}: {}", run.number,
                              spec.arms[run.arm].name, run.reason, run.last_words)));
    if (errors == kErrorsInARowToStop) return;
  }
}

std::vector<RunResult> ReadAll(const Spec& spec, const std::vector<std::string>& folders) {
  std::vector<RunResult> runs;
  std::map<std::string, std::string> folder_by_id;
  for (const std::string& folder : folders) {
    const JournalContents contents = ReadJournal(folder, spec);
    if (const auto [other, added] = folder_by_id.emplace(contents.id, folder); !added) {
      throw UserError(Cause{fmt::format("{} and {} hold the same runs", other->second, folder)},
                      Remedy{"name each host's results once; the folder of -o is always included"});
    }
    runs.insert(runs.end(), contents.runs.begin(), contents.runs.end());
  }
  return runs;
}

void WriteFile(const fs::path& path, const std::string& text) {
  if (!(std::ofstream(path) << text << std::flush)) {
    throw UserError(Cause{fmt::format("cannot write {}: {}", path.string(), ErrnoText())},
                    Remedy{"make room or allow it, and run the same command again"});
  }
}

}  // namespace

int RunTrial(const TrialOptions& options) {
  const Spec spec = ReadSpec(options.spec);
  const fs::path spec_path = options.spec;
  const fs::path folder =
      fs::absolute(options.folder.empty() ? spec_path.stem().string() + "-trial" : options.folder);
  Journal journal(folder, spec);
  int interruption = 0;
  try {
    if (options.merge.empty()) RunMissing(spec, folder, journal);
  } catch (const Interrupted& interrupted) {
    interruption = interrupted.signal;
  }
  std::vector<std::string> folders = options.merge;
  folders.push_back(folder);
  const Summary summary = Summarize(spec, ReadAll(spec, folders));
  const std::string json = ToJson(summary);
  WriteFile(folder / "summary.json", json);
  WriteFile(folder / "index.html", HtmlReport(spec_path.filename(), summary));
  Say("the report is " + (folder / "index.html").string());
  fmt::print("{}", options.json ? json : TextReport(summary));
  return interruption != 0 ? 128 + interruption : ExitStatus(summary);
}

}  // namespace samerun::trial
