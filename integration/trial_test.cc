#include "integration/harness/harness.h"

#include <csignal>

namespace samerun {
namespace {

class Trial : public testing::Test {
 protected:
  Outcome Run(const std::string& spec, const Argv& flags = {"-o", "out"}) const {
    here_.Write("t.toml", spec);
    return here_.Samerun(Argv{"trial", "t.toml", "--json"} + flags);
  }
  bool IsGone(const std::string& pid_file) const {
    return kill(std::stoi(here_.Read(pid_file)), 0) != 0;
  }

  Workspace here_;
};

TEST_F(Trial, TellsAFailingArmFromTheBaselineAndKeepsOnlyItsLogs) {
  const Outcome outcome = Run(R"(
    runs = 8
    [[arm]]
    name = "good"
    under = "one-core"
    command = ["nproc"]
    check = 'grep -qx 1 "$TRIAL_STDOUT"'
    [[arm]]
    name = "<b>bad"
    command = ["sh", "-c", "echo $$; kill -KILL $$"])");
  ASSERT_TRUE(Exited(outcome, 1));
  const Json json(outcome.out);
  EXPECT_EQ(json.Number("/arms/0/failures"), 0);
  EXPECT_EQ(json.Number("/arms/0/distinct_outputs"), 1);
  EXPECT_EQ(json.Number("/arms/1/crashes"), 8);
  EXPECT_EQ(json.Number("/arms/1/distinct_outputs"), 8);
  EXPECT_NEAR(json.Number("/comparisons/0/p_value"), 2.0 / 12870, 1e-9);
  EXPECT_FALSE(here_.Exists("out/arm-1/run-1"));
  EXPECT_TRUE(here_.Exists("out/arm-2/run-1/program.out"));
  EXPECT_TRUE(Contains(here_.Read("out/index.html"), "&#60;b&#62;bad"));
}

TEST_F(Trial, KillsAHungRunWithItsDetachedChildren) {
  const Outcome outcome = Run(R"(
    command = ["sh", "-c", "(setsid sleep 600 & echo $! >child); trap '' TERM; sleep 600"]
    cleanup = "touch cleaned"
    runs = 1
    timeout = "1s"
    arm = [{name = "a"}])");
  ASSERT_TRUE(Succeeded(outcome));
  EXPECT_EQ(Json(outcome.out).Number("/arms/0/hangs"), 1);
  EXPECT_TRUE(IsGone("child"));
  EXPECT_TRUE(here_.Exists("cleaned"));
}

TEST_F(Trial, DrivesAServerAndNamesTheStepThatFailed) {
  const Outcome outcome = Run(R"(
    command = ["sh", "-c", "touch up; exec sleep 600"]
    runs = 2
    prepare = "rm -f up"
    ready = "test -e up"
    load = "test -e up && echo ${TRIAL_RUN}00 1.5 3"
    check = "kill -0 $TRIAL_PID"
    arm = [{name = "fine"}, {name = "load", load = "false"}, {name = "check", check = "false"},
           {name = "dies", load = "kill -KILL $TRIAL_PID; sleep 600"},
           {name = "never ready", ready = "false", timeout = "200ms"},
           {name = "daemon", ready = "false", command = ["true"]}])");
  ASSERT_TRUE(Succeeded(outcome));
  const Json json(outcome.out);
  EXPECT_EQ(json.Number("/arms/0/failures"), 0);
  EXPECT_EQ(json.Number("/arms/0/throughput/mean"), 150);
  EXPECT_EQ(json.Number("/arms/0/p99_ms/mean"), 1.5);
  EXPECT_EQ(json.Number("/arms/0/load_errors"), 6);
  for (const char* field : {"/arms/1/failed_loads", "/arms/2/failed_checks", "/arms/3/crashes",
                            "/arms/4/hangs", "/arms/5/bad_exits"}) {
    EXPECT_EQ(json.Number(field), 2) << field;
  }
}

TEST_F(Trial, ResumesWhereItWasInterruptedButNotWithAnotherSpec) {
  const std::string spec = R"(
    command = ["true"]
    check = "echo $TRIAL_RUN >>log; [ $TRIAL_RUN != 3 ] || [ -e pid ] || { echo $$ >pid; kill $PPID; sleep 600; }"
    arm = [{name = "a", runs = 4}])";
  const Outcome stopped = Run(spec);
  ASSERT_TRUE(Exited(stopped, 128 + SIGTERM));
  EXPECT_FALSE(Json(stopped.out).Bool("complete"));
  EXPECT_TRUE(IsGone("pid"));
  here_.Write("out/runs.jsonl", here_.Read("out/runs.jsonl") + R"({"outcome":"pas)");
  const Outcome resumed = Run(spec);
  ASSERT_TRUE(Succeeded(resumed));
  EXPECT_EQ(Json(resumed.out).Number("/arms/0/runs"), 4);
  EXPECT_EQ(here_.Read("log"), "1\n2\n3\n3\n4\n");
  EXPECT_TRUE(Refused(Run("seed = 2" + spec), 125, "different trial file"));
}

TEST_F(Trial, MergesResultsButNeverTheSameOnesTwice) {
  const std::string spec = "command = ['false']\nruns = 2\narm = [{name = 'a'}]";
  for (const char* host : {"one", "two"}) ASSERT_TRUE(Succeeded(Run(spec, {"-o", host})));
  const Outcome merged = Run(spec, {"--merge", "one", "--merge", "two"});
  ASSERT_TRUE(Succeeded(merged));
  EXPECT_EQ(Json(merged.out).Number("/arms/0/failures"), 4);
  EXPECT_TRUE(Refused(Run(spec, {"--merge", "one", "--merge", "./one"}), 125, "same runs"));
}

TEST_F(Trial, AFaultyTrialIsNotCountedAgainstTheProgram) {
  const std::string arm = "\narm = [{name = 'a'}]";
  EXPECT_TRUE(Refused(Run("command = ['true']\nrusn = 1" + arm), 125, "t.toml:2: key 'rusn'"));
  EXPECT_FALSE(here_.Exists("out"));
  EXPECT_TRUE(Refused(Run("command = ['./absent']" + arm), 125, "cannot run ./absent"));
  const Outcome outcome = Run("command = ['true']\nprepare = 'false'" + arm);
  ASSERT_TRUE(Exited(outcome, 125));
  EXPECT_EQ(Json(outcome.out).Number("/arms/0/errors"), 3);
  EXPECT_EQ(Json(outcome.out).Number("/arms/0/runs"), 0);
}

}  // namespace
}  // namespace samerun
