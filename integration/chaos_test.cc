// `record --chaos`, and stored schedules that depart from the default rule.
#include "integration/harness/harness.h"

#include <set>

namespace samerun {
namespace {

Argv Chaos(int seed) { return {"--force", "--chaos", "--seed", std::to_string(seed)}; }

TEST(Chaos, IsAFunctionOfItsSeedAndReplays) {
  const Workspace space;
  const Argv guest = Guest("orders", {"signatures"});
  std::set<std::string> outputs;
  for (int seed = 1; seed <= 8; ++seed) {
    const Outcome recorded = space.Record(guest, "a.rec", Chaos(seed));
    ASSERT_TRUE(Succeeded(recorded));
    EXPECT_TRUE(SameBehaviour(recorded, space.Replay("a.rec")));
    EXPECT_TRUE(SameBehaviour(recorded, space.Record(guest, "a.rec", Chaos(seed))));
    outputs.insert(recorded.out);
  }
  EXPECT_GE(outputs.size(), 4);
}

TEST(Chaos, TheStoreDecidesTheOutcome) {
  const Workspace space;
  const Argv guest = Guest("orders", {"signatures"});
  const Argv store{"--store", "store.db"};
  std::set<std::string> outputs{space.Run(guest, store).out};
  for (int seed = 1; seed <= 4; ++seed) {
    const Outcome recorded = space.Record(guest, "a.rec", Chaos(seed));
    if (!outputs.insert(recorded.out).second) continue;
    ASSERT_TRUE(Succeeded(space.Samerun(Argv{"store", "learn", "a.rec"} + store)));
    for (int run = 0; run < Runs(3); ++run) {
      EXPECT_TRUE(SameBehaviour(recorded, space.Run(guest, store)));
    }
  }
  EXPECT_GE(outputs.size(), 3);
}

TEST(Chaos, RunTriesOtherSchedulesOnceTheDefaultIsBannedAndKeepsOneThatPasses) {
  const Workspace space;
  const Argv guest = Guest("orders", {"fails_by_default"});
  ASSERT_EQ(space.Run(guest).signal, SIGABRT);
  for (int tries = 0; !Succeeded(space.Run(guest)); ++tries) ASSERT_LT(tries, 40);
  for (int run = 0; run < Runs(3); ++run) EXPECT_TRUE(Succeeded(space.Run(guest)));
}

TEST(Chaos, ASeedAloneIsRefused) {
  EXPECT_TRUE(Refused(Workspace().Record({"true"}, "a.rec", {"--seed", "1"}), 125, "--chaos"));
}

}  // namespace
}  // namespace samerun
