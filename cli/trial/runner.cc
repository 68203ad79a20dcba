#include "cli/trial/runner.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include "cli/trial/json.h"
#include "cli/trial/output.h"
#include "schedstore/support/error.h"
#include "supervisor/report/report.h"

namespace samerun::trial {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr const char* kProgram = "program";
constexpr const char* kStatsName = "stats.json";
constexpr auto kReadyInterval = 25ms;
constexpr auto kTimeToFinishRecording = 10s;
constexpr auto kTimeToShowRecording = 120s;
constexpr std::size_t kLastWords = 1000;
constexpr std::size_t kLargestDocument = 64 << 20;

std::string DescribeEnd(std::optional<int> status) {
  if (!status) return "did not end in time";
  if (WIFEXITED(*status)) return fmt::format("exited with status {}", WEXITSTATUS(*status));
  return "was killed by " + SignalName(WTERMSIG(*status));
}

class Run {
 public:
  Run(const Arm& arm, const RunSetup& setup, Processes& processes)
      : arm_(arm), setup_(setup), processes_(processes) {}

  RunResult Execute() {
    try {
      if (Step("prepare", arm_.prepare, Outcome::kError, Outcome::kError)) RunProgram();
    } catch (const std::exception&) {
      processes_.KillAll();
      CleanUp();
      throw;
    }
    CleanUp();
    result_.output = DigestOutput({File("program.out"), File("program.err"), File("check.out")});
    AddStats(Tail(File(kStatsName), kLargestDocument), result_);
    result_.recorded = result_.failed() && exists(File(kRecordingName));
    if (result_.recorded) ExplainFromRecording();
    return result_;
  }

 private:
  std::filesystem::path File(const std::string& name) const { return setup_.folder / name; }
  Processes::Deadline Deadline() const { return Clock::now() + arm_.timeout; }
  bool ProgramEnded() const { return processes_.Status(program_).has_value(); }

  void Fail(Outcome outcome, const std::string& step, const std::string& what) {
    result_.outcome = outcome;
    result_.reason = fmt::format("{} {}", step, what);
    result_.last_words =
        Tail(File(step + ".out"), kLastWords) + Tail(File(step + ".err"), kLastWords);
  }

  pid_t StartShell(const std::string& step, const std::string& script) {
    Launch launch{{"/bin/sh", "-c", script}, arm_.env, File(step)};
    launch.env["TRIAL_ARM"] = arm_.name;
    launch.env["TRIAL_RUN"] = std::to_string(setup_.number);
    launch.env["TRIAL_RUN_DIR"] = setup_.folder;
    launch.env["TRIAL_STDOUT"] = File("program.out");
    if (program_ != 0) launch.env["TRIAL_PID"] = std::to_string(program_);
    return processes_.Start(launch);
  }

  // Runs a shell command, if there is one, and returns whether it succeeded.
  bool Step(const std::string& step, const std::string& script, Outcome if_failed,
            Outcome if_late) {
    if (script.empty()) return true;
    const pid_t shell = StartShell(step, script);
    const Processes::Deadline deadline = Deadline();
    // A client may wait for ever on a server that has died, but not on one that it shut down.
    processes_.WaitForAny({shell, serving_ ? program_ : shell}, deadline);
    if (!serving_ || processes_.Status(program_) == 0) processes_.WaitForAny({shell}, deadline);
    const std::optional<int> status = processes_.Status(shell);
    if (status != 0) Fail(status ? if_failed : if_late, step, DescribeEnd(status));
    return status == 0;
  }

  bool Check() { return Step("check", arm_.check, Outcome::kFailedCheck, Outcome::kHang); }

  void CleanUp() {
    if (!arm_.cleanup.empty()) {
      const pid_t shell = StartShell("cleanup", arm_.cleanup);
      processes_.WaitForAny({shell}, Deadline());
      if (const std::optional<int> status = processes_.Status(shell); status != 0) {
        Say("cleanup " + DescribeEnd(status));
      }
    }
    processes_.KillAll();
  }

  void RunProgram() {
    const std::set<pid_t> helpers = Processes::Children();  // `prepare` may have left some.
    const Clock::time_point start = Clock::now();
    program_ = processes_.Start(
        {CommandLine(arm_, setup_), arm_.env, File(kProgram), arm_.under == Under::kOneCore});
    if (arm_.serves()) Serve();
    const bool stopped = arm_.serves() && !ProgramEnded() && kill(program_, SIGTERM) == 0;
    const bool ended = processes_.WaitForAny({program_}, Deadline());
    result_.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    if (ended) {
      JudgeEnd(processes_.Status(program_).value_or(0), stopped);
    } else {
      if (!result_.failed()) Fail(Outcome::kHang, kProgram, DescribeEnd(std::nullopt));
      // The supervisor is outside the group, and we hear of the end once it has closed its files.
      kill(-program_, SIGKILL);
      processes_.WaitForAny({program_}, Clock::now() + kTimeToFinishRecording);
    }
    if (!arm_.serves() && result_.outcome == Outcome::kPassed) Check();
    processes_.KillAllBut(helpers);
  }

  void Serve() {
    serving_ = true;
    if (AwaitReady() && Step("load", arm_.load, Outcome::kFailedLoad, Outcome::kHang)) Check();
    result_.load = ParseLoadFigures(Tail(File("load.out"), 1 << 16));
  }

  bool AwaitReady() {
    if (arm_.ready.empty()) return true;
    const Processes::Deadline deadline = Deadline();
    while (!ProgramEnded() && Clock::now() < deadline) {
      const pid_t probe = StartShell("ready", arm_.ready);
      processes_.WaitForAny({probe, program_}, deadline);
      if (processes_.Status(probe) == 0) return true;
      processes_.WaitForAny({program_}, Clock::now() + kReadyInterval);
    }
    if (ProgramEnded()) {
      Fail(Outcome::kBadExit, kProgram, "ended before it was ready; it must not daemonize");
    } else {
      Fail(Outcome::kHang, kProgram, "was not ready in time");
    }
    return false;
  }

  // A bad end outranks what `load` or `check` made of it. `stopped`: we sent SIGTERM.
  void JudgeEnd(int status, bool stopped) {
    const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (code == 0 || (stopped && code == 128 + SIGTERM)) return;
    const bool never_started = (code == 126 || code == 127) && Tail(File(kStatsName), 1).empty();
    if (arm_.under == Under::kSamerun && (code == kOwnFailureStatus || never_started)) {
      Fail(Outcome::kError, kProgram, "could not be run: samerun " + DescribeEnd(status));
    } else {
      Fail(WIFEXITED(status) ? Outcome::kBadExit : Outcome::kCrash, kProgram, DescribeEnd(status));
    }
  }

  void ExplainFromRecording() {
    const pid_t show = processes_.Start(
        {{setup_.samerun, "show", File(kRecordingName), "--json"}, {}, File("show")});
    processes_.WaitForAny({show}, Clock::now() + kTimeToShowRecording);
    processes_.KillAll();
    AddFailure(Tail(File("show.out"), kLargestDocument), result_);
  }

  const Arm& arm_;
  const RunSetup& setup_;
  Processes& processes_;
  pid_t program_ = 0;
  bool serving_ = false;
  RunResult result_;
};

}  // namespace

std::vector<std::string> CommandLine(const Arm& arm, const RunSetup& setup) {
  if (arm.under != Under::kSamerun) return arm.command;
  std::vector<std::string> words{setup.samerun};
  const auto add = [&words](const std::vector<std::string>& more) {
    words.insert(words.end(), more.begin(), more.end());
  };
  if (arm.records()) {
    add({"record", "-o", setup.folder / kRecordingName, "--force", "--no-check"});
    if (arm.chaos) add({"--chaos", "--seed", std::to_string(setup.seed)});
  } else {
    add({"run"});
    if (arm.lanes != 0) add({"--lanes", std::to_string(arm.lanes)});
  }
  add({"--store", arm.store.empty() ? setup.store.string() : arm.store});
  if (arm.frozen) add({"--frozen"});
  add({"--stats", setup.folder / kStatsName});
  add(arm.options);
  add({"--"});
  add(arm.command);
  return words;
}

RunResult RunOnce(const Arm& arm, const RunSetup& setup, Processes& processes) {
  remove_all(setup.folder);
  create_directories(setup.folder);
  return Run(arm, setup, processes).Execute();
}

}  // namespace samerun::trial
