#include "integration/harness/harness.h"

#include <csignal>

namespace samerun {
namespace {

TEST(Harness, PassesInputAndEnvironmentAndCapturesTheOutcome) {
  const Outcome outcome = RunNatively(Shell("cat; echo $WORD >&2; exit 3"),
                                      {.input = "in\n", .environment = {{"WORD", "err"}}});
  EXPECT_TRUE(Exited(outcome, 3));
  EXPECT_EQ(outcome.out, "in\n");
  EXPECT_EQ(outcome.err, "err\n");
  EXPECT_EQ(RunNatively(Shell("kill -TERM $$")).signal, SIGTERM);
}

TEST(Harness, KillsTheWholeGroupAtTheDeadline) {
  const Workspace space;
  const Process holder = space.Start({"flock", "lock", "sh", "-c", "echo locked; sleep 100"},
                                     {.deadline = std::chrono::milliseconds(100)});
  ASSERT_TRUE(Eventually([&] { return holder.Out() == "locked\n"; }));
  EXPECT_TRUE(holder.Wait().timed_out);
  EXPECT_TRUE(Succeeded(space.RunNatively({"flock", "lock", "true"})));
}

TEST(Harness, PinsToOneCore) { EXPECT_EQ(RunNatively({"nproc"}, {.core = 1}).out, "1\n"); }

TEST(Harness, NeverGivesAPortTwice) { EXPECT_NE(FreePort(), FreePort()); }

TEST(Harness, ReadsJsonByNameAndByPointer) {
  const Json json(R"({"requests": 7, "races": [{"variable": "x"}]})");
  EXPECT_EQ(json.Number("requests"), 7);
  EXPECT_EQ(json.Size("races"), 1U);
  EXPECT_EQ(json.String("/races/0/variable"), "x");
  EXPECT_FALSE(json.Has("windows"));
}

TEST(Harness, IgnoresOnlyOurOwnMessagesWhenComparing) {
  const Outcome plain = RunNatively(Shell("echo a >&2"));
  EXPECT_TRUE(SameBehaviour(plain, RunNatively(Shell("echo a >&2; echo 'samerun: b' >&2"))));
  EXPECT_FALSE(SameBehaviour(plain, RunNatively(Shell("echo a >&2; echo b >&2"))));
}

}  // namespace
}  // namespace samerun
