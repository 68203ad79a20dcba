// The guests without samerun: a test that uses them means something only if these hold.
#include "integration/harness/families.h"

namespace samerun {
namespace {

TEST(Guests, SteadyOnesPassAndRepeatNatively) {
  for (const Scenario& scenario : SteadyScenarios()) {
    if (scenario.guest.ends_with("-stripped")) continue;
    SCOPED_TRACE(testing::PrintToString(scenario));
    const Outcome first = Workspace().RunNatively(scenario.Command());
    if (first.status == kGuestSkipped) continue;
    EXPECT_TRUE(Succeeded(first));
    EXPECT_TRUE(first.out.ends_with("ok\n"));
    for (int run = 0; run < Runs(1); ++run) {
      EXPECT_TRUE(SameBehaviour(first, Workspace().RunNatively(scenario.Command())));
    }
  }
}

TEST(Guests, TheOthersVaryNatively) {
  for (const auto& family : {VaryingScenarios(), RacyScenarios()}) {
    for (const Scenario& scenario : family) {
      if (Workspace().RunNatively(scenario.Command()).status == kGuestSkipped) continue;
      EXPECT_TRUE(VariesNatively(scenario.Command())) << testing::PrintToString(scenario);
    }
  }
}

}  // namespace
}  // namespace samerun
