// `races`, and the check that `record --store` makes.
#include <csignal>

#include "integration/harness/families.h"

namespace samerun {
namespace {

const Launch kWithoutKeys{.environment = {{"SAMERUN_NO_KEYS", "1"}}};

// Records a scenario into "a.rec", and checks that.
Outcome Check(const Workspace& space, const Argv& guest, const Argv& flags = {"--json"}) {
  EXPECT_TRUE(Succeeded(space.Record(guest, "a.rec", {"--force"})));
  return space.Samerun(Argv{"races", "a.rec"} + flags);
}

class Twins : public ScenarioTest {};
INSTANTIATE_TEST_SUITE_P(, Twins, testing::ValuesIn(ScenariosOf({"twins"})), ScenarioName);

TEST_P(Twins, GetThreadSanitizersVerdictWithKeysAndWithout) {
  const Workspace space;
  const std::string& name = GetParam().name;
  const bool racy = name.ends_with("_racy");
  const Outcome checked = Check(space, guest_);
  EXPECT_TRUE(Exited(checked, racy ? 1 : 0));
  EXPECT_EQ(space.Samerun({"races", "a.rec", "--json"}, kWithoutKeys).out, checked.out);
  if (name.starts_with("processes")) return;
  // Its shadow memory needs the addresses that a kernel gives without randomization.
  const Outcome sanitized = space.RunNatively(
      Argv{"setarch", "-R"} + Guest("twins-tsan", {name}),
      {.environment = {{"TSAN_OPTIONS", "symbolize=0 strict_string_checks=1 atexit_sleep_ms=0"}}});
  EXPECT_EQ(sanitized.err.find("WARNING: ThreadSanitizer") != std::string::npos, racy) << sanitized;
}

TEST(Races, NameTheVariableTheStacksAndTheLocks) {
  const Workspace space;
  const Json found(Check(space, Guest("twins", {"wrong_lock_racy"})).out);
  EXPECT_EQ(found.String("/races/0/variable"), "counter");
  EXPECT_EQ(found.String("/races/0/accesses/0/locks/0/name"), "mutex");
  EXPECT_EQ(found.String("/races/0/accesses/1/locks/0/name"), "other_mutex");
  EXPECT_TRUE(found.String("/races/0/accesses/0/stack/0/file").ends_with("twins.c"));
  EXPECT_EQ(found.String("/races/0/accesses/1/stack/1/function"), "RunBody");
  EXPECT_TRUE(Contains(space.Samerun({"races", "a.rec"}).out, "holding other_mutex"));
  const Json sarif(space.Samerun({"races", "a.rec", "--sarif"}).out);
  EXPECT_EQ(sarif.String("/runs/0/results/0/ruleId"), "data-race");
  EXPECT_EQ(sarif.Size("/runs/0/results/0/stacks"), 2);
}

TEST(Races, NameWhereABlockWasAllocated) {
  const Json found(Check(Workspace(), Guest("twins", {"heap_racy"})).out);
  EXPECT_TRUE(Contains(found.String("/races/0/variable"), "byte 24 of a 80-byte block"));
  EXPECT_TRUE(Contains(found.String("/races/0/allocation/1/function"), "heap"));
}

TEST(Races, AFlagIsReportedApart) {
  const Json found(Check(Workspace(), Guest("twins", {"flag_clean"})).out);
  EXPECT_EQ(found.Size("races"), 0);
  EXPECT_EQ(found.String("/hand_offs/0/variable"), "word");
}

TEST(Races, AreFoundInStaticAndStrippedPrograms) {
  const Workspace space;
  for (const char* guest : {"twins-static", "twins-stripped", "twins-nopie"}) {
    EXPECT_TRUE(Exited(Check(space, Guest(guest, {"heap_racy"})), 1)) << guest;
    EXPECT_TRUE(Succeeded(Check(space, Guest(guest, {"heap_clean"})))) << guest;
  }
}

TEST(Races, CanBeSuppressed) {
  const Workspace space;
  space.Write("other", "# Known.\nrace:^count$\ndeadlock:counter\nrace_top:RunBody\n");
  space.Write("known", "race:^coun*r$\n");
  space.Write("bad", "race:fine\ncounter\n");
  EXPECT_TRUE(
      Exited(Check(space, Guest("twins", {"global_racy"}), {"--suppressions", "other"}), 1));
  const Outcome quiet = space.Samerun({"races", "a.rec", "--suppressions", "known"});
  EXPECT_TRUE(Succeeded(quiet));
  EXPECT_TRUE(Contains(quiet.out, "suppressed"));
  EXPECT_TRUE(Refused(space.Samerun({"races", "a.rec", "--suppressions", "bad"}), 125, "bad:2"));
  EXPECT_TRUE(Refused(space.Samerun({"races", "a.rec", "--json", "--sarif"}), 125, "choose one"));
  space.Write("mac", "# Known.\rrace:counter\r");
  EXPECT_TRUE(Refused(space.Samerun({"races", "a.rec", "--suppressions", "mac"}), 125, "carriage"));
  EXPECT_TRUE(Refused(space.Samerun({"races", "known"}), 125, "known"));
}

TEST(Races, RecordStoresThemUnlessToldNotTo) {
  const Workspace space;
  const Argv guest = Guest("twins", {"atomic_counter_racy"});
  const auto stored = [&] {
    return Json(space.Samerun({"store", "show", "--store", "s.db", "--json"}).out);
  };
  ASSERT_TRUE(Succeeded(space.Record(guest, "a.rec", {"--store", "s.db", "--no-check"})));
  EXPECT_FALSE(stored().Bool("/schedules/0/checked"));
  const Outcome recorded = space.Record(guest, "b.rec", {"--store", "s.db"});
  ASSERT_TRUE(Succeeded(recorded));
  EXPECT_TRUE(Contains(recorded.err, "data race"));
  EXPECT_TRUE(stored().Bool("/schedules/0/checked"));
  EXPECT_EQ(stored().String("/books/0/races/0/variable"), "counter");
  EXPECT_GT(stored().Number("/books/0/contended_atomics"), 0);
}

TEST(Races, CtrlCEndsTheCheckAndLeavesTheFilesWhole) {
  const Workspace space;
  const Process recorder =
      space.Start(UnderRecord("a.rec", {"--store", "s.db"}) + Guest("rare_race", {"long_check"}));
  // One that comes before the check has begun is the guest's.
  EXPECT_TRUE(Eventually([&] {
    if (Contains(recorder.Err(), "reused")) killpg(recorder.pid(), SIGINT);
    return Contains(recorder.Err(), "was not checked");
  }));
  EXPECT_TRUE(Exited(recorder.Wait(), 7));
  EXPECT_TRUE(Exited(space.Samerun({"replay", "a.rec"}), 7));
  const Json stored(space.Samerun({"store", "show", "--store", "s.db", "--json"}).out);
  EXPECT_FALSE(stored.Bool("/schedules/0/checked"));
}

TEST(Races, SamplesOfAServerIncludeItsRareRequests) {
  const Workspace space;
  const std::string port = std::to_string(FreePort());
  const Process server =
      space.Start(UnderRecord("a.rec", {"--store", "s.db"}) + Guest("rare_race", {"serve", port}));
  ASSERT_TRUE(server.WaitForOutput("ready"));
  RunNatively(
      {"bash", "-c",
       "exec 3<>/dev/tcp/127.0.0.1/" + port +
           "; for i in {1..3000}; do ((i == 2000)) && r=r || r=u; printf $r >&3; read -u 3; done"});
  const Outcome recorded = server.Wait();
  EXPECT_TRUE(Succeeded(recorded));
  const Outcome whole = space.Samerun({"races", "a.rec", "--json"});
  EXPECT_TRUE(
      Contains(Json(whole.out).String("/races/0/accesses/0/stack/0/function"), "CountRarity"));
  EXPECT_TRUE(Contains(Json(whole.out).String("/races/0/variable"), "56-byte block"));
  EXPECT_EQ(space.Samerun({"races", "a.rec", "--json", "--sample"}).out, whole.out);
  EXPECT_TRUE(Contains(recorded.err, std::to_string(Json(whole.out).Size("races")) + " data race"));
}

// Page traps and probes must not show through signals, faults, forks, execs or forced stops.
TEST(Races, ChecksLeaveAReplayExact) {
  const Workspace space;
  std::vector<Scenario> scenarios = ScenariosOf({"signals", "processes"});
  scenarios.push_back({"spins", "bare_flag"});
  for (const Scenario& scenario : scenarios) {
    if (space.Record(scenario.Command(), "a.rec", {"--force"}).status == kGuestSkipped) continue;
    const Outcome checked = space.Samerun({"races", "a.rec"});
    EXPECT_TRUE(checked.status == 0 || checked.status == 1)
        << testing::PrintToString(scenario) << checked;
  }
}

}  // namespace
}  // namespace samerun
