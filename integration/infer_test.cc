// `samerun infer` on programs with known atomic sets, and the guards that it stores.
#include "integration/harness/harness.h"

#include <filesystem>

#include "integration/harness/machine.h"

namespace samerun {
namespace {

class Infer : public testing::Test {
 protected:
  static Argv Program(const std::string& scenario) { return Guest("invariants", {scenario}); }

  Json InferFrom(const std::string& scenario, int status, const Argv& flags) {
    EXPECT_TRUE(Succeeded(space_.Record(Program(scenario), scenario + ".rec")));
    const Outcome outcome = space_.Samerun(Argv{"infer", scenario + ".rec", "--json"} + flags);
    EXPECT_TRUE(Exited(outcome, status));
    return Json(outcome.out);
  }

  // Each set as its fields with spaces between. Blocks of no known type are left out.
  static std::set<std::string> SetsOf(const Json& result) {
    std::set<std::string> sets;
    for (std::size_t i = 0; i < result.Size("sets"); ++i) {
      const std::string fields = "/sets/" + std::to_string(i) + "/fields";
      std::string names;
      for (std::size_t j = 0; j < result.Size(fields); ++j) {
        names += (j == 0 ? "" : " ") + result.String(fields + "/" + std::to_string(j));
      }
      if (!names.starts_with("(block")) sets.insert(names);
    }
    return sets;
  }

  Outcome Search(const std::string& scenario, const Argv& flags) {
    return space_.Samerun(Argv{"explore", "--force", "-o", "found.rec", "--budget", "1s"} + flags +
                          Argv{"--"} + Program(scenario));
  }

  const Workspace space_;
};

TEST_F(Infer, FindsTheKnownSetsAndNoViolationInCorrectPrograms) {
  const std::map<std::string, std::set<std::string>> known{
      {"average", {"count sum"}},
      {"unrelated", {}},
      {"stray", {"count sum"}},
      {"two_pairs", {"count sum", "checking savings"}},
      {"statistic", {"count sum", "checking savings"}},
      {"ring", {"ring.head ring.tail ring.used ring.slots[]"}},
      {"readers", {"range.low range.high"}},
      {"no_lock", {"x y"}},
      {"accounts", {"Account.balance Account.entries"}},
      {"list", {"List.size List.elements"}},
      {"downloads", {"List.size List.elements"}}};
  for (const auto& [scenario, sets] : known) {
    EXPECT_EQ(SetsOf(InferFrom(scenario, 0, {})), sets) << scenario;
  }
}

TEST_F(Infer, ConfirmsAViolationAndGuardsAgainstIt) {
  if (Refused(space_.Samerun({"explore", "--", "true"}), 125, "private files")) GTEST_SKIP();
  for (const auto& [scenario, unit] :
       {std::pair<std::string, std::string>{"split_length", "CopyAll"},
        {"split_transfer", "Move"}}) {
    const Argv store{"--store", scenario + ".db"};
    const Json result = InferFrom(scenario, 1, store + Argv{"--budget", "60s"});
    ASSERT_EQ(result.Size("/sets/0/violations"), 1) << result.text();
    EXPECT_EQ(result.String("/sets/0/violations/0/unit_of_work"), unit);
    ASSERT_TRUE(result.Bool("/sets/0/violations/0/confirmed")) << result.text();
    EXPECT_EQ(space_.Replay(result.String("/sets/0/violations/0/recording")).status, 1);
    EXPECT_TRUE(Succeeded(Search(scenario, store)));
  }
}

TEST_F(Infer, StoresAGuardThatHoldsThreadsBackAndGivesWayToADeadlock) {
  const Json result = InferFrom("split_on_purpose", 1, {"--store", "g.db", "--budget", "0s"});
  EXPECT_FALSE(result.Bool("/sets/0/violations/0/confirmed"));
  const Argv flags{"--store", "g.db", "--stats", "stats.json"};
  ASSERT_TRUE(Succeeded(space_.Run(Program("split_on_purpose"), flags)));
  EXPECT_EQ(Json(space_.Read("stats.json")).Number("guard_waits"), 1);
  EXPECT_EQ(Json(space_.Read("stats.json")).Number("guards_gave_way"), 0);

  ASSERT_TRUE(Succeeded(space_.Record(Program("split_on_purpose") + Argv{"wait"}, "g.rec", flags)));
  EXPECT_EQ(Json(space_.Read("stats.json")).Number("guards_gave_way"), 1);
  EXPECT_TRUE(Succeeded(space_.Replay("g.rec")));
}

TEST_F(Infer, AGuardThatWouldCloseACycleOfLocksGivesWay) {
  InferFrom("split_in_a_cycle", 1, {"--store", "g.db", "--budget", "0s"});
  ASSERT_TRUE(Succeeded(
      space_.Run(Program("split_in_a_cycle"), {"--store", "g.db", "--stats", "stats.json"})));
  EXPECT_EQ(Json(space_.Read("stats.json")).Number("guard_waits"), 1);
  EXPECT_EQ(Json(space_.Read("stats.json")).Number("guards_gave_way"), 1);
}

TEST_F(Infer, AGuardHoldsOnSeveralLanes) {
  InferFrom("split_counter", 1, {"--store", "g.db", "--budget", "0s"});
  const Argv guest = Guest("invariants", {"split_counter", "long"});
  for (const auto& [store, output] : {std::pair{"plain.db", "lost\n"}, {"g.db", "kept\n"}}) {
    const Argv flags{"--store", store, "--stats", "stats.json", "--lanes", "2"};
    ASSERT_TRUE(Succeeded(space_.Run(guest, flags)));  // It measures steps.
    EXPECT_TRUE(Contains(space_.Run(guest, flags).out, output));
    const Json stats(space_.Read("stats.json"));
    EXPECT_GE(stats.Number("long_steps"), 10);
    EXPECT_EQ(stats.Number("guards_gave_way"), 0);
  }
}

TEST_F(Infer, AGuardIsAddedToARunningGuestAndTakenFromIt) {
  InferFrom("split_counter", 1, {"--store", "g.db", "--budget", "0s"});
  InferFrom("average", 0, {"--store", "none.db"});
  const std::string id = Json(space_.Samerun({"guard", "list", "--store", "g.db", "--json"}).out)
                             .String("/guards/0/id");
  space_.Write("again", "");
  const Process guest = space_.Start(UnderRecord("live.rec") + Program("split_counter"));
  const Argv pid{"--pid", std::to_string(guest.pid())};
  const auto guard = [&](const Argv& words) { return space_.Samerun(Argv{"guard"} + words + pid); };
  ASSERT_TRUE(guest.WaitForOutput("lost\n"));
  EXPECT_TRUE(Refused(guard({"add", "--store", "none.db"}), 125, "no such guard"));
  EXPECT_TRUE(Refused(guard({"remove", id}), 125, "no guards"));
  EXPECT_FALSE(Contains(guest.Out(), "kept"));

  ASSERT_TRUE(Succeeded(guard({"add", "--store", "g.db"})));
  EXPECT_TRUE(Contains(guard({"list"}).out, "CountSlowly"));
  ASSERT_TRUE(guest.WaitForOutput("kept\nkept\nkept\n"));
  ASSERT_TRUE(Succeeded(guard({"remove", id.substr(0, 6)})));
  ASSERT_TRUE(guest.WaitForOutput("kept\nlost\nlost\n"));
  std::filesystem::remove(space_.Path("again"));
  const Outcome recorded = guest.Wait();
  EXPECT_TRUE(SameBehaviour(recorded, space_.Replay("live.rec")));

  ASSERT_TRUE(Succeeded(space_.Samerun({"guard", "remove", "--all", "--store", "g.db"})));
  EXPECT_TRUE(Contains(space_.Run(Program("split_counter"), {"--store", "g.db"}).out, "lost"));
}

TEST_F(Infer, AddsUpEvidenceAndWritesTextAndSarif) {
  const double once = InferFrom("split_transfer", 1, {"--budget", "0s"}).Number("/sets/0/odds");
  const Argv infer{"infer", "--budget", "0s", "split_transfer.rec"};
  ASSERT_TRUE(Succeeded(space_.Record(Program("split_transfer"), "again.rec")));
  EXPECT_GT(Json(space_.Samerun(infer + Argv{"again.rec", "--json"}).out).Number("/sets/0/odds"),
            once);
  EXPECT_TRUE(Contains(space_.Samerun(infer).out, "partial update in Move"));
  EXPECT_EQ(Json(space_.Samerun(infer + Argv{"--sarif"}).out).Size("/runs/0/results/0/stacks"), 2);
}

TEST_F(Infer, RefusesDifferentBuildsAndAdmitsTooLittleEvidence) {
  ASSERT_TRUE(Succeeded(space_.Record({"true"}, "true.rec")));
  ASSERT_TRUE(Succeeded(space_.Record(Program("average"), "other.rec")));
  EXPECT_TRUE(Refused(space_.Samerun({"infer", "true.rec", "other.rec"}), 125,
                      "true.rec and other.rec are of different builds"));
  EXPECT_TRUE(Refused(space_.Samerun({"infer", "missing.rec"}), 125, "missing.rec"));
  EXPECT_TRUE(Contains(space_.Samerun({"infer", "true.rec"}).out, "too little evidence"));
}

class StoreCheck : public testing::Test {
 protected:
  Json Check(const std::string& store) const {
    const Outcome outcome = space_.Samerun({"store", "check", "--store", store, "--json"});
    EXPECT_TRUE(Succeeded(outcome));
    return Json(outcome.out);
  }
  Json CheckOf(const std::string& scenario) const {
    const Outcome recorded =
        space_.Record(Guest("hazards", {scenario}), scenario + ".rec", {"--store", scenario});
    EXPECT_TRUE(Succeeded(recorded));
    EXPECT_TRUE(Contains(recorded.err, "no data race"));
    return Check(scenario);
  }

  const Workspace space_;
};

TEST_F(StoreCheck, PredictsWhatNoRecordingShowed) {
  const Json race = CheckOf("lucky_lock");
  ASSERT_EQ(race.Size("races"), 1) << race.text();
  EXPECT_EQ(race.String("/races/0/variable"), "data");
  const Json pair = CheckOf("inversion");
  ASSERT_EQ(pair.Size("lock_cycles"), 1) << pair.text();
  EXPECT_EQ((std::set{pair.String("/lock_cycles/0/threads/0/holds/lock"),
                      pair.String("/lock_cycles/0/threads/0/wants/lock")}),
            (std::set<std::string>{"first", "second"}));
  EXPECT_EQ(CheckOf("ring_of_three").Size("/lock_cycles/0/threads"), 3);
  const Outcome strict = space_.Samerun({"store", "check", "--store", "inversion", "--strict"});
  EXPECT_TRUE(Exited(strict, 1));
  EXPECT_TRUE(Contains(strict.out, "and wants second in Nest"));
}

TEST_F(StoreCheck, LeavesOutWhatEveryOrderAvoids) {
  for (const Scenario& scenario : ScenariosOf({"hazards"})) {
    if (!scenario.name.starts_with("safe_")) continue;
    const Json result = CheckOf(scenario.name);
    EXPECT_EQ(result.Size("races") + result.Size("lock_cycles"), 0) << result.text();
  }
}

TEST_F(StoreCheck, LeavesOutWhatAStoredOrderAvoids) {
  ASSERT_EQ(CheckOf("lucky_lock").Size("races"), 1);
  // Some seed leaves the default rule, and passes.
  ASSERT_TRUE(Eventually([&] {
    space_.Record(Guest("hazards", {"lucky_lock"}), "chaos.rec", {"--chaos", "--force"});
    space_.Samerun({"store", "learn", "chaos.rec", "--store", "lucky_lock"});
    return Check("lucky_lock").Size("races") == 0;
  }));
  EXPECT_TRUE(Contains(Check("lucky_lock").String("/ruled_out/0/reason"), "stored order"));
}

TEST_F(StoreCheck, FindsACycleBetweenRequestsOfDifferentRecordings) {
  for (const std::string kind : {"a", "b"}) {
    const std::string port = std::to_string(FreePort());
    const Process server = space_.Start(UnderRecord(kind + ".rec", {"--store", "s.db"}) +
                                        Guest("hazards", {"server", port}));
    ASSERT_TRUE(server.WaitForOutput("listening"));
    ASSERT_TRUE(Succeeded(space_.RunNatively(Guest("hazards", {"client", port, kind}))));
    ASSERT_TRUE(Succeeded(server.Wait()));
    EXPECT_EQ(Check("s.db").Size("lock_cycles"), kind == "a" ? 0 : 1);
  }
}

}  // namespace
}  // namespace samerun
