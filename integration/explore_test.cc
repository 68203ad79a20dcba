// `samerun explore` on programs with known bugs, on their repaired twins, and on bad input.
#include "integration/harness/harness.h"

#include <filesystem>

namespace samerun {
namespace {

class Explore : public testing::Test {
 protected:
  static Argv Arguments(const Argv& guest, const Argv& flags) {
    return Argv{"explore", "--json", "--force", "-o", "found.rec"} + flags + Argv{"--"} + guest;
  }
  static Argv Orders(const std::string& scenario) { return Guest("orders", {scenario}); }

  void SetUp() override {
    const Outcome outcome = space_.Samerun(Arguments({"true"}, {}));
    if (Refused(outcome, 125, "private files and network")) GTEST_SKIP() << outcome.err;
  }

  Json Search(int status, const Argv& guest, const Argv& flags = {}, const Launch& launch = {}) {
    const Outcome outcome = space_.Samerun(Arguments(guest, flags), launch);
    EXPECT_TRUE(Exited(outcome, status));
    Json result(outcome.out);
    EXPECT_EQ(result.Bool("found"), status == 1);
    return result;
  }

  // The bug does not show by default, one preemption brings it out, and the recording replays.
  Json ExpectRareBug(const std::string& scenario, const std::string& kind, int status,
                     const Argv& flags = {}) {
    const Json result = Search(1, Orders(scenario), flags);
    EXPECT_EQ(result.String("kind"), kind);
    EXPECT_FALSE(result.Bool("fails_by_default"));
    EXPECT_EQ(result.Number("preemptions"), 1);
    EXPECT_EQ(space_.Replay("found.rec").status, status);
    return result;
  }

  const Workspace space_;
};

TEST_F(Explore, TellsWhereTheThreadWasSwitchedOutAndRepeatsWithItsSeed) {
  const Json result = ExpectRareBug("lost_deposit", "signal", 128 + SIGABRT, {"--seed", "5"});
  EXPECT_TRUE(result.Bool("fewest_preemptions"));
  EXPECT_TRUE(Contains(result.text(), "before its mutex lock in DepositInTwoSteps at "));
  const Json again = Search(1, Orders("lost_deposit"), {"--seed", "5"});
  EXPECT_EQ(again.Number("schedules"), result.Number("schedules"));
  EXPECT_EQ(again.String("/story/0"), result.String("/story/0"));
}

TEST_F(Explore, FindsABadExitWithTwoJobsOfOneShard) {
  ExpectRareBug("lost_deposit_status", "exit", 3, {"--jobs", "2", "--shard", "2/3"});
}

TEST_F(Explore, FindsADeadlock) { ExpectRareBug("lock_inversion", "deadlock", 128 + SIGABRT); }

TEST_F(Explore, FindsAHang) {
  ExpectRareBug("never_ends", "hang", 128 + SIGABRT, {"--timeout", "1s"});
}

TEST_F(Explore, EndsASleepWhileOtherThreadsCouldRunWithinTheDelayAllowed) {
  ExpectRareBug("sleeps_to_wait", "signal", 128 + SIGABRT);
  const Argv flags{"--max-delay", "1s", "--strategy", "exhaustive"};
  EXPECT_TRUE(Search(0, Orders("sleeps_to_wait"), flags).Bool("exhausted"));
}

TEST_F(Explore, SwitchesBetweenPlainAccessesAndTheStoreRepeatsThat) {
  EXPECT_GE(ExpectRareBug("torn_pair", "signal", 128 + SIGABRT).Number("access_points"), 2);
  EXPECT_TRUE(Succeeded(space_.Run(Orders("torn_pair"))));
  ASSERT_TRUE(Succeeded(space_.Samerun({"store", "learn", "found.rec"})));
  EXPECT_EQ(space_.Run(Orders("torn_pair")).signal, SIGABRT);
}

TEST_F(Explore, FindsRacesThroughTheKernelAndBetweenProcesses) {
  const Json result = ExpectRareBug("checks_then_makes", "signal", 128 + SIGABRT);
  EXPECT_TRUE(Contains(result.text(), "before its syscall in MakeFolderIfAbsent at "));
  for (const char* scenario : {"wakes_too_soon", "children_race"}) {
    EXPECT_TRUE(ExpectRareBug(scenario, "signal", 128 + SIGABRT).Bool("from_snapshot"));
  }
}

TEST_F(Explore, SwitchesInsideALoopThatIsTooLongForEveryRun) {
  EXPECT_FALSE(Search(1, Orders("counts_often")).Bool("fails_by_default"));
  EXPECT_EQ(space_.Replay("found.rec").status, 128 + SIGABRT);
}

TEST_F(Explore, FindsAnAbaBugThatTakesSevenThreads) {
  Search(1, Guest("elimination", {"recycled_offers"}), {"--budget", "5m"});
  EXPECT_TRUE(Contains(space_.Replay("found.rec").err, "counts[value]"));
}

TEST_F(Explore, PreemptsBeforeAnUnlockIfALockCanTimeOut) {
  Search(1, Orders("gives_up"), {"--strategy", "exhaustive"});
}

TEST_F(Explore, AccusesNoCorrectProgram) {
  const Json result = Search(0, Orders("careful_deposit"), {"--budget", "2s"});
  EXPECT_TRUE(result.Bool("from_snapshot"));
  EXPECT_TRUE(result.Bool("repeatable"));
  EXPECT_FALSE(result.Bool("exhausted"));
  Search(0, Guest("elimination", {"fresh_offers"}), {"--budget", "1s"});
  EXPECT_FALSE(space_.Exists("found.rec"));
}

TEST_F(Explore, ExhaustsTheRightEndlessBarrierAndBreaksTheWrongOne) {
  const Argv flags{"--strategy", "exhaustive", "--jobs", "2"};
  EXPECT_TRUE(Search(0, Orders("right_barrier"), flags).Bool("exhausted"));
  const Json wrong = Search(1, Orders("wrong_barrier"), flags);
  EXPECT_EQ(wrong.Number("preemptions"), 0);
  EXPECT_EQ(space_.Replay("found.rec").status, 128 + SIGABRT);
}

TEST_F(Explore, EachRunHasFilesOfItsOwnAndTheSameInput) {
  space_.Write("precious", "data");
  std::filesystem::create_directory(space_.Path("empty"));
  const Json result = Search(0, Orders("leaves_a_mess"), {"--budget", "2s"});
  EXPECT_TRUE(result.Bool("from_snapshot"));
  EXPECT_TRUE(result.Bool("repeatable"));
  EXPECT_EQ(space_.Read("precious"), "data");
  EXPECT_FALSE(space_.Exists("made"));
  Search(0, Orders("reads_input"), {"--budget", "500ms"}, {.input = "x"});
}

TEST_F(Explore, StoresAPassingScheduleWhenTheDefaultFails) {
  const Argv store{"--store", "store.db"};
  const Json result = Search(1, Orders("fails_by_default"), store);
  EXPECT_TRUE(result.Bool("fails_by_default"));
  EXPECT_FALSE(result.Bool("fails_always"));
  EXPECT_TRUE(Succeeded(space_.Run(Orders("fails_by_default"), store + Argv{"--frozen"})));
}

TEST_F(Explore, SaysThatAProgramAlwaysFailsOrDoesNotRepeat) {
  EXPECT_TRUE(Search(1, Orders("fails_always")).Bool("fails_always"));
  EXPECT_TRUE(Search(1, {"false"}).Bool("fails_always"));
  EXPECT_TRUE(Search(0, {"false"}, {"--passing-status", "1"}).Bool("exhausted"));
  EXPECT_FALSE(Search(0, Orders("rolls_dice"), {"--budget", "1s"}).Bool("repeatable"));
}

TEST_F(Explore, StopsARunawayGuest) {
  EXPECT_EQ(Search(1, Shell("while :; do :; done"), {"--timeout", "300ms"}).String("kind"), "hang");
  EXPECT_TRUE(Contains(Search(1, Orders("hoards"), {"--memory", "32"}).String("summary"), "MiB"));
}

TEST_F(Explore, AnInterruptGivesTheResultSoFarAndLeavesNothing) {
  std::filesystem::create_directory(space_.Path("temporary"));
  const Process search =
      space_.Start(Argv{SamerunPath()} + Arguments(Orders("signatures"), {"--jobs", "2"}),
                   {.environment = {{"TMPDIR", space_.Path("temporary")}}});
  const std::string children =
      "/proc/" + std::to_string(search.pid()) + "/task/" + std::to_string(search.pid());
  ASSERT_TRUE(Eventually([&] {
    return !RunNatively({"cat", children + "/children"}).out.empty();
  }));
  search.Signal(SIGINT);
  const Outcome outcome = search.Wait();
  EXPECT_TRUE(Succeeded(outcome));
  EXPECT_TRUE(Json(outcome.out).Bool("interrupted"));
  EXPECT_TRUE(std::filesystem::is_empty(space_.Path("temporary")));
}

TEST_F(Explore, RunsAClientInTheServersSandbox) {
  const Argv server = Guest("tool", {"serve", "7000", "2"});
  const std::string client = Guest("tool")[0] + " ask 7000 2 20";
  EXPECT_GE(Search(0, server, {"--client", client, "--budget", "3s"}).Number("schedules"), 1);
  const Json result = Search(1, server, {"--client", "echo no good; exit 4"});
  EXPECT_TRUE(Contains(result.String("summary"), "client exited with status 4\n  no good"));
}

TEST_F(Explore, SparesAFileThatAppearsDuringTheSearch) {
  // Stdin is read after the options are checked, and a pipe holds less than this.
  const std::string rival = "(head -c 200000 /dev/zero; echo kept > found.rec)";
  const Outcome outcome = space_.RunNatively(
      Shell(rival + " | '" + SamerunPath() + "' explore --json -o found.rec -- false"));
  ASSERT_TRUE(Exited(outcome, 1));
  EXPECT_EQ(space_.Read("found.rec"), "kept\n");
  EXPECT_EQ(Json(outcome.out).String("recording"), "found.rec.2");
  EXPECT_TRUE(Exited(space_.Replay("found.rec.2"), 1));
}

TEST_F(Explore, RefusesBadOptions) {
  for (const Argv& flags :
       {Argv{"--strategy", "best"}, Argv{"--shard", "4/3"}, Argv{"--shard", "2"},
        Argv{"--shard", "4294967297/3"}, Argv{"--jobs", "0"}, Argv{"--bound", "2"}}) {
    EXPECT_TRUE(Refused(space_.Samerun(Arguments({"true"}, flags)), 125, "")) << flags[0];
  }
  space_.Write("old.rec", "kept");
  EXPECT_TRUE(Refused(space_.Samerun({"explore", "-o", "old.rec", "--", "false"}), 125, "--force"));
  EXPECT_TRUE(Refused(space_.Samerun({"explore", "--", "./absent"}), 125, "not found"));
}

}  // namespace
}  // namespace samerun
