// `samerun infer` on programs with known atomic sets, and the guards that it stores.
#include "integration/harness/harness.h"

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

}  // namespace
}  // namespace samerun
