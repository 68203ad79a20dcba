// `samerun record`, `replay` and `show` on small guests and everyday programs.
#include "integration/harness/families.h"
#include "supervisor/control/channel.h"

#include <csignal>
#include <filesystem>

namespace samerun {
namespace {

namespace fs = std::filesystem;

class ReplaySteady : public ScenarioTest {};
INSTANTIATE_TEST_SUITE_P(, ReplaySteady, testing::ValuesIn(SteadyScenarios()), ScenarioName);

TEST_P(ReplaySteady, BehavesAsNatively) {
  const Workspace space;
  ASSERT_TRUE(SameBehaviour(native_, space.Record(guest_, "rec"))) << "while recording";
  EXPECT_TRUE(SameBehaviour(native_, space.Replay("rec")));
}

class ReplayVarying : public ScenarioTest {};
INSTANTIATE_TEST_SUITE_P(Inputs, ReplayVarying, testing::ValuesIn(VaryingScenarios()),
                         ScenarioName);
INSTANTIATE_TEST_SUITE_P(Races, ReplayVarying, testing::ValuesIn(RacyScenarios()), ScenarioName);

TEST_P(ReplayVarying, RepeatsOnEitherCoreOfABusyMachine) {
  ASSERT_TRUE(VariesNatively(guest_));
  const Workspace space;
  const Outcome recorded = space.Record(guest_, "rec");
  ASSERT_TRUE(Succeeded(recorded));
  const BusyMachine busy;
  for (int run = 0; run < Runs(2); ++run) {
    // Finding where a tight loop was stopped takes ten times as long as the loop ran.
    const Launch launch{.core = run, .deadline = std::chrono::minutes(3)};
    ASSERT_TRUE(SameBehaviour(recorded, space.Replay("rec", launch))) << "replay " << run;
  }
}

class Replay : public testing::Test {
 protected:
  Outcome Record(const Argv& guest, const Launch& launch = {}) {
    return recorded_ = space_.Record(guest, "rec", {}, launch);
  }
  testing::AssertionResult Repeats() const {
    return SameBehaviour(recorded_, space_.Replay("rec"));
  }

  void ExpectRefused(const std::string& mention) const {
    EXPECT_TRUE(Refused(space_.Replay("rec"), 125, mention));
  }

  const Workspace space_;
  const Argv random_ = Guest("varying", {"getrandom"});
  Outcome recorded_;
};

TEST_F(Replay, RepeatsStdinStderrAndTheExitStatus) {
  ASSERT_TRUE(Exited(Record(Shell("cat; echo $$ >&2; exit 7"), {.input = "typed once\n"}), 7));
  EXPECT_EQ(recorded_.out, "typed once\n");
  EXPECT_TRUE(Repeats());
}

TEST_F(Replay, KeepsAMappedFileThatChangedSince) {
  space_.Write("data", "before");
  ASSERT_TRUE(Contains(Record(Guest("tool", {"print_mapped", "data"})).out, "before"));
  space_.Write("data", "after");
  EXPECT_TRUE(Repeats());
}

TEST_F(Replay, NeedsNothingButTheRecording) {
  fs::copy_file(random_[0], space_.Path("program"));
  ASSERT_TRUE(Succeeded(Record({"./program", random_[1]})));
  fs::remove(space_.Path("program"));
  const Workspace elsewhere;
  fs::rename(space_.Path("rec"), elsewhere.Path("moved"));
  EXPECT_TRUE(SameBehaviour(
      recorded_,
      elsewhere.RunNatively(WithoutPrivileges() + Argv{SamerunPath(), "replay", "moved"})));
}

TEST_F(Replay, ChangesNoFile) {
  space_.Write("doomed", "");
  ASSERT_TRUE(Succeeded(Record(Shell("echo new > changed; rm doomed; mkdir made"))));
  space_.Write("changed", "mine");
  space_.Write("doomed", "");
  fs::remove(space_.Path("made"));
  const std::string recording = space_.Read("rec");
  EXPECT_TRUE(Repeats());
  EXPECT_EQ(space_.Read("changed"), "mine");
  EXPECT_TRUE(space_.Exists("doomed"));
  EXPECT_FALSE(space_.Exists("made"));
  EXPECT_TRUE(space_.Read("rec") == recording);
}

TEST_F(Replay, RepeatsASignalFromOutside) {
  const Process guest = space_.Start(UnderRecord("rec") + Guest("tool", {"await_term"}));
  ASSERT_TRUE(guest.WaitForOutput("ready\n"));
  guest.Signal(SIGTERM);
  ASSERT_TRUE(Succeeded(recorded_ = guest.Wait()));
  EXPECT_TRUE(Repeats());
}

TEST_F(Replay, RepeatsACrashWhichShowReports) {
  ASSERT_EQ(Record(Guest("tool", {"crash"})).signal, SIGSEGV);
  EXPECT_TRUE(Exited(space_.Replay("rec"), 128 + SIGSEGV));
  const Outcome shown = space_.Samerun({"show", "rec"});
  EXPECT_TRUE(Succeeded(shown));
  for (const char* part : {"tool", "SIGSEGV", "CrashInWorker"})
    EXPECT_TRUE(Contains(shown.out, part));
}

TEST_F(Replay, RepeatsTheCppRuntime) {
  ASSERT_TRUE(Succeeded(Record(Guest("runtime"))));
  EXPECT_TRUE(Repeats());
}

TEST_F(Replay, RepeatsThreadedPython) {
  space_.Write("race.py", R"(import random, threading
seen = []
def work(name):
    for _ in range(30000): seen.append((name, random.random()))
threads = [threading.Thread(target=work, args=(n,)) for n in "abc"]
for t in threads: t.start()
for t in threads: t.join()
print(hash(tuple(seen)))
)");
  ASSERT_TRUE(Succeeded(Record({"/usr/bin/python3", "race.py"})));
  EXPECT_TRUE(Repeats());
}

TEST_F(Replay, RepeatsAParallelMake) {
  space_.Write("Makefile", "all: a b c d\na b c d:\n\tdate +%N | tee $@\n");
  ASSERT_TRUE(Succeeded(Record(Shell("make -j2 && cat a b c d"))));
  EXPECT_TRUE(Repeats());
}

TEST_F(Replay, RepeatsParallelCompressors) {
  ASSERT_TRUE(Succeeded(Record(
      Shell("seq 100000 > text; pbzip2 -p2 -b1 -c text; xz -1 -T2 --block-size=100000 -c text"))));
  EXPECT_TRUE(Repeats());
}

// If this fails, the agent's rules or journal have changed in a way that breaks users' recordings.
TEST_F(Replay, RepeatsARecordingOfEachReleasedFormat) {
  const Outcome outcome = space_.Replay(SourcePath("integration/released/x86_64/format-1.rec"));
  if (Refused(outcome, 125, "this CPU lacks")) GTEST_SKIP() << outcome.err;
  EXPECT_TRUE(Exited(outcome, 15));
  EXPECT_EQ(outcome.out, "bd9775ab3f943302\n");
}

TEST_F(Replay, WaitsForARecordingThatOutlastsTheFirstProcess) {
  const Process recorder = space_.Start(UnderRecord("rec") + Shell("(sleep 0.3; echo late) &"));
  ASSERT_TRUE(Succeeded(recorder.Wait()));
  EXPECT_EQ(space_.Replay("rec").out, "late\n");
}

TEST_F(Replay, ARecordingIsOnePrivateFile) {
  ASSERT_TRUE(Succeeded(Record(random_)));
  EXPECT_EQ(fs::status(space_.Path("rec")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(space_.RunNatively(Shell("echo rec*")).out, "rec\n");
}

TEST_F(Replay, RecordDoesNotOverwrite) {
  space_.Write("rec", "precious");
  EXPECT_TRUE(Refused(Record(random_), 125, "rec"));
  EXPECT_EQ(recorded_.out, "");
  EXPECT_EQ(space_.Read("rec"), "precious");
}

TEST_F(Replay, RefusesAMissingOrForeignFile) {
  ExpectRefused("rec");
  ASSERT_TRUE(Succeeded(space_.RunNatively({"sqlite3", "rec", "CREATE TABLE recipes(name)"})));
  ExpectRefused("rec");
  for (const std::string& content : {std::string(), std::string(5000, 'x')}) {
    space_.Write("rec", content);
    ExpectRefused("rec");
    EXPECT_TRUE(Refused(space_.Samerun({"show", "rec"}), 125, "rec"));
  }
}

TEST_F(Replay, RefusesATruncatedFile) {
  ASSERT_TRUE(Succeeded(Record(random_)));
  fs::resize_file(space_.Path("rec"), fs::file_size(space_.Path("rec")) / 2);
  ExpectRefused("rec");
}

TEST_F(Replay, RefusesADamagedFile) {
  ASSERT_TRUE(Succeeded(Record(random_)));
  std::string bytes = space_.Read("rec");
  for (std::size_t at = bytes.size() / 4; at < bytes.size(); at += 1001) bytes[at] ^= 1;
  space_.Write("rec", bytes);
  ExpectRefused("rec");
}

TEST_F(Replay, RefusesANewerFile) {
  ASSERT_TRUE(Succeeded(Record(random_)));
  ASSERT_TRUE(Succeeded(space_.RunNatively({"sqlite3", "rec", "PRAGMA user_version = 9999"})));
  ExpectRefused("9999");
}

class ReplayCut : public Replay {
 protected:
  void SetUp() override {
    // Some two seconds in; all but the last one must be in the file.
    ASSERT_TRUE(guest_.WaitForOutput("tick 400 ")) << guest_.Err();
  }

  Outcome ExpectTheBeginningReplays() const {
    const Outcome recorded = guest_.Wait();
    EXPECT_EQ(recorded.signal, SIGKILL);
    Outcome replayed = space_.Replay("rec");
    EXPECT_FALSE(replayed.timed_out);
    EXPECT_TRUE(replayed.out.starts_with("tick 0 ")) << replayed;
    EXPECT_TRUE(recorded.out.starts_with(replayed.out)) << replayed;
    return replayed;
  }

  const Process guest_ = space_.Start(UnderRecord("rec") + Guest("tool", {"tick"}));
};

TEST_F(ReplayCut, AKilledGuestLeavesARecording) {
  guest_.Signal(SIGKILL);
  ExpectTheBeginningReplays();
}

TEST_F(ReplayCut, AKilledRecorderLeavesOneThatSaysItWasCut) {
  const pid_t supervisor = TracerOf(guest_.pid());
  ASSERT_GT(supervisor, 0);
  ASSERT_EQ(kill(supervisor, SIGKILL), 0);
  EXPECT_TRUE(Contains(ExpectTheBeginningReplays().err, "cut"));
}

}  // namespace
}  // namespace samerun
