// The benchmark's own tools.
#include "integration/harness/harness.h"

namespace samerun {
namespace {

Outcome Bench(const Argv& arguments) {
  return RunNatively(Argv{"python3", "-B", SourcePath("bench/run.py")} + arguments,
                     {.environment = {{"SAMERUN_BUILD", BuildPath("")}}});
}

TEST(Bench, ReportsAnArmAsARatioToItsBaseline) {
  const Outcome outcome = Bench(
      {"throughput", "--loads", "nginx", "--arms", "native", "--seconds", "1", "--rounds", "1"});
  EXPECT_TRUE(Succeeded(outcome));
  EXPECT_TRUE(Contains(outcome.out, "| nginx | native | "));
  EXPECT_TRUE(Contains(outcome.out, " | - | 1.00 | "));
}

TEST(Bench, NamesTheLoadsWhenGivenAnUnknownOne) {
  const Outcome outcome = Bench({"--loads", "postgres"});
  EXPECT_TRUE(Exited(outcome, 2));
  EXPECT_TRUE(Contains(outcome.err, "choose from memcached,"));
}

TEST(SlowFsync, HoldsASyncAndThenLetsItThrough) {
  const Workspace space;
  const Argv slow_fsync{BuildPath("bench/slow_fsync")};
  const Argv sync = Shell("touch file && timeout $0 sync file");
  EXPECT_TRUE(Exited(space.RunNatively(slow_fsync + Argv{"100000"} + sync + Argv{"0.2"}), 124));
  EXPECT_TRUE(Succeeded(space.RunNatively(slow_fsync + Argv{"2"} + sync + Argv{"20"})));
}

}  // namespace
}  // namespace samerun
