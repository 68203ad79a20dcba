#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "cli/trial/json.h"
#include "cli/trial/output.h"
#include "cli/trial/report.h"
#include "cli/trial/runner.h"
#include "schedstore/support/error.h"

namespace samerun::trial {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kTwoArms = R"(command = ["true"]
[[arm]]
name = "a"
[[arm]]
name = "b"
)";

Spec TwoArms(const std::string& before = "", const std::string& after = "") {
  return ParseSpec(before + std::string(kTwoArms) + after, "t.toml");
}

std::vector<RunResult> RunsOf(const std::vector<Proportion>& arms) {
  std::vector<RunResult> runs;
  for (std::size_t arm = 0; arm < arms.size(); ++arm) {
    for (int i = 0; i < arms[arm].runs; ++i) {
      runs.emplace_back().arm = arm;
      if (i < arms[arm].failures) runs.back().outcome = Outcome::kCrash;
    }
  }
  return runs;
}

TEST(TrialStatistics, FisherMatchesTheExampleInSciPysManual) {
  EXPECT_NEAR(FisherExact({8, 10}, {1, 6}), 0.034965034965, 1e-10);
}

TEST(TrialStatistics, FisherCountsTiedTables) {
  EXPECT_NEAR(FisherExact({3, 4}, {1, 4}), 34.0 / 70, 1e-10);  // The lady tasting tea.
  EXPECT_EQ(FisherExact({0, 50}, {0, 50}), 1);
  EXPECT_EQ(FisherExact({500'000, 1'000'000}, {500'000, 1'000'000}), 1);
}

TEST(TrialStatistics, IntervalMatchesTheExampleInNistsHandbook) {
  const Estimate rate = EstimateRate({4, 20}, 0.10);
  EXPECT_NEAR(rate.low, 0.071354, 1e-6);
  EXPECT_NEAR(rate.high, 0.401029, 1e-6);
  EXPECT_NEAR(EstimateRate({0, 40}, 0.05).high, 1 - std::pow(0.025, 1.0 / 40), 1e-9);
}

TEST(TrialStatistics, RunsNeededMatchesTheExampleInRsManual) {
  // power.prop.test gives 76.7, to which the continuity correction adds about 2 / 0.25.
  EXPECT_EQ(RunsNeeded(0.5, 0.75, 0.05, 0.9), 85);
}

TEST(TrialStatistics, MeanUsesStudentsDistribution) {
  const Estimate mean = EstimateMean(std::vector<double>{1, 2, 3, 4, 5}, 0.05);
  EXPECT_NEAR(mean.high, 3 + 2.776 * std::sqrt(0.5), 1e-3);
}

TEST(TrialStatistics, HolmStepsDownAndNeverReordersPValues) {
  EXPECT_THAT(HolmAdjust(std::vector{0.01, 0.04, 0.03, 0.005}),
              testing::Pointwise(DoubleNear(1e-12), {0.03, 0.06, 0.06, 0.02}));
}

// The share of simulated trials that claim any difference.
double ShareWithAClaim(const std::vector<double>& rates, int runs) {
  constexpr int kTrials = 1000;
  std::mt19937 random(1);
  Spec spec;
  spec.arms.resize(rates.size());
  int claims = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<Proportion> arms;
    for (const double rate : rates) {
      arms.push_back({std::binomial_distribution(runs, rate)(random), runs});
    }
    claims +=
        std::ranges::any_of(Summarize(spec, RunsOf(arms)).comparisons, &Comparison::significant);
  }
  return static_cast<double>(claims) / kTrials;
}

TEST(TrialVerdict, IdenticalArmsDifferNoMoreOftenThanTheLevelAllows) {
  EXPECT_LE(ShareWithAClaim({0.1, 0.1}, 40), 0.05);
  EXPECT_LE(ShareWithAClaim({0.5, 0.5}, 100), 0.05);
  EXPECT_LE(ShareWithAClaim({0.4, 0.4, 0.4, 0.4, 0.4}, 60), 0.05);
}

TEST(TrialVerdict, TheRunsThatItAsksForAreEnough) {
  const Comparison pair = Summarize(TwoArms(), RunsOf({{3, 20}, {0, 20}})).comparisons.at(0);
  EXPECT_THAT(pair.verdict, HasSubstr("not enough runs"));
  EXPECT_GE(ShareWithAClaim({0.15, 0}, static_cast<int>(pair.runs_needed.value())), 0.8);
}

TEST(TrialVerdict, OnlyAnArmWorseThanTheFirstFailsTheTrial) {
  EXPECT_EQ(ExitStatus(Summarize(TwoArms(), RunsOf({{10, 20}, {0, 20}}))), 0);
  EXPECT_EQ(ExitStatus(Summarize(TwoArms(), RunsOf({{0, 20}, {10, 20}}))), 1);
  EXPECT_EQ(ExitStatus(Summarize(TwoArms(), RunsOf({{0, 20}, {1, 20}}))), 0);
}

TEST(TrialVerdict, GroupsFailuresByTheStackOfTheFailingThread) {
  std::vector<RunResult> runs = RunsOf({{3, 3}});
  for (int i = 0; i < 3; ++i) {
    AddFailure(R"({"failure": {"kind": "signal", "summary": "SIGSEGV", "thread": 2}, "threads": [
                   {"id": 1, "stack": [{"function": "main"}]}, {"id": 2, "stack": [
                   {"function": null, "module": "/lib/x.so", "offset": )" +
                   std::to_string(i == 0 ? 1 : 255) +
                   R"(}, {"function": "work", "file": "a.c", "line": 7}]}]})",
               runs[i]);
  }
  const std::vector<FailureGroup> groups = Summarize(TwoArms(), runs).arms[0].groups;
  ASSERT_THAT(groups, ElementsAre(testing::SizeIs(2), testing::SizeIs(1)));
  EXPECT_THAT(groups[0][0].stack, ElementsAre("x.so+0xff", "work at a.c:7"));
}

TEST(TrialSpec, NamesTheLineAndKeyOfAMistake) {
  for (const std::string key :
       {"rusn = 3", "runs = 0", "runs = 2.5", "runs = true", "runs = '3'", "timeout = 60",
        "timeout = '0s'", "under = 'docker'", "command = 'a b'", "command = []", "command = [1]",
        "store = 'a.db'", "env = 3", "seed = 1", "chaos = true\nunder = 'samerun'\nlanes = 2",
        "lanes = 257\nunder = 'samerun'", "frozen = true\nunder = 'samerun'"}) {
    EXPECT_THAT([&] { TwoArms("", key); },
                testing::ThrowsMessage<UserError>(
                    HasSubstr("t.toml:6: key '" + key.substr(0, key.find(' ')) + "'")));
  }
  for (const auto& [text, message] : std::map<std::string, std::string>{
           {"", "key 'arm'"},
           {"\n[[arm]]\nname = 'a'", ":2: key 'command'"},
           {"\nruns = ", ":2: "},
           {std::string(kTwoArms) + "[[arm]]\nname = 'a'", ":7: key 'name'"}}) {
    const std::string& spec = text;
    EXPECT_THAT([&] { ParseSpec(spec, "t"); },
                testing::ThrowsMessage<UserError>(HasSubstr(message)));
  }
}

TEST(TrialSpec, AnyDamageGivesASpecOrAUserError) {
  const std::string whole = "runs = 3\ntimeout = '1s'\nenv = {A = 'b'}\n" + std::string(kTwoArms);
  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < 2000; ++i) {
    std::string text = whole;
    text[random() % text.size()] = whole[random() % whole.size()];
    try {
      EXPECT_FALSE(ParseSpec(text, "t").arms.at(0).command.empty());
    } catch (const UserError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(TrialSpec, TheDigestFollowsValuesAndNotLayout) {
  EXPECT_EQ(TwoArms("runs=3\n").digest, TwoArms("# Why\nruns = 3\n\n").digest);
  EXPECT_NE(TwoArms("runs=3\n").digest, TwoArms("runs=4\n").digest);
}

TEST(TrialSpec, ArmsAreInterleavedInAnOrderThatTheSeedFixes) {
  const std::vector<PlannedRun> plan = PlanRuns(TwoArms());
  ASSERT_EQ(plan.size(), 40);
  for (std::size_t i = 0; i < plan.size(); i += 2) EXPECT_NE(plan[i].arm, plan[i + 1].arm);
  EXPECT_EQ(plan, PlanRuns(TwoArms()));
  EXPECT_NE(plan, PlanRuns(TwoArms("seed = 2\n")));
}

TEST(TrialRunner, RecordsUnlessTheArmHasSeveralLanes) {
  const RunSetup setup{"samerun", "d", "own.db", 1, 7};
  EXPECT_THAT(
      CommandLine(TwoArms("", "under = 'samerun'\nchaos = true").arms[1], setup),
      ElementsAre("samerun", "record", "-o", "d/run.rec", "--force", "--no-check", "--chaos",
                  "--seed", "7", "--store", "own.db", "--stats", "d/stats.json", "--", "true"));
  const Spec spec = TwoArms("store = 's.db'\nfrozen = true\n", "under = 'samerun'\nlanes = 2");
  EXPECT_THAT(CommandLine(spec.arms[0], setup), ElementsAre("true"));
  EXPECT_THAT(CommandLine(spec.arms[1], setup),
              ElementsAre("samerun", "run", "--lanes", "2", "--store", "s.db", "--frozen",
                          "--stats", "d/stats.json", "--", "true"));
}

// One run under a stand-in for samerun, which leaves its files and ends with `ending`.
RunResult RunUnderStandIn(const std::string& ending) {
  const std::filesystem::path root = testing::TempDir() + "trial-" + std::to_string(getpid());
  const RunSetup setup{root / "samerun", root / "run", "own.db", 1, 7};
  create_directories(root);
  std::ofstream(setup.samerun) << R"(#!/bin/sh
    [ "$1" != show ] || exec echo '{"failure": {"kind": "deadlock", "summary": "stuck", "thread": 1},
        "threads": [{"id": 1, "stack": [{"function": "lock", "module": "a.out"}]}]}'
    touch "$3"
    echo '{"order": "ab", "requests": 4, "requests_reused": 3}' >"$9"
    )" << ending;
  permissions(setup.samerun, std::filesystem::perms::owner_all);
  Processes processes;
  RunResult run = RunOnce(TwoArms("under = 'samerun'\n").arms[0], setup, processes);
  remove_all(root);
  return run;
}

TEST(TrialRunner, ExplainsAFailureFromItsRecording) {
  const RunResult run = RunUnderStandIn("kill -KILL $$");
  EXPECT_TRUE(run.recorded);
  EXPECT_EQ(run.outcome, Outcome::kHang);
  EXPECT_THAT(run.stack, ElementsAre("lock in a.out"));
  EXPECT_EQ(run.order, "ab");
  EXPECT_EQ(run.requests_reused, 3);
}

TEST(TrialRunner, DoesNotBlameTheProgramForOurOwnFailure) {
  EXPECT_EQ(RunUnderStandIn("exit 125").outcome, Outcome::kError);
}

TEST(TrialOutput, TakesTheLastLineOfThreeFigures) {
  const LoadFigures figures = ParseLoadFigures("1 2 3\n1500.5 - 4\r\nnan 1 1\n1 2 3 4\n").value();
  EXPECT_EQ(figures.throughput, 1500.5);
  EXPECT_EQ(figures.p99_ms, std::nullopt);
  EXPECT_EQ(figures.errors, 4);
  EXPECT_FALSE(ParseLoadFigures("done in 3 s\n"));
}

TEST(TrialOutput, TheDigestLeavesOutOnlyOurOwnLines) {
  const auto digest = [](const std::string& text) {
    const std::string file = testing::TempDir() + std::to_string(getpid()) + ".err";
    std::ofstream(file) << text;
    std::string result = DigestOutput({file});
    std::filesystem::remove(file);
    return result;
  };
  const std::string huge(200'000, 'x');
  EXPECT_EQ(digest("a\nsamerun: " + huge + "\nb"), digest("a\nb"));
  EXPECT_NE(digest("a\n\nb"), digest("a\nb"));
  EXPECT_NE(digest("a\nb\n"), digest("a\nb"));
  EXPECT_NE(digest(huge + "1"), digest(huge + "2"));
}

TEST(TrialReport, TheCommandThatReplaysCanBePasted) {
  RunResult run;
  run.recorded = true;
  run.folder = "/a/run-1";
  EXPECT_EQ(Evidence(run), "samerun replay /a/run-1/run.rec");
  run.folder = "/it's $a";
  EXPECT_EQ(Evidence(run), R"(samerun replay '/it'\''s $a/run.rec')");
}

TEST(TrialReport, OnlyAllIsAHundredPercent) {
  EXPECT_EQ(Percent(0.9999), "99.9%");
  EXPECT_EQ(Percent(1), "100%");
}

TEST(TrialReport, NamesAndOutputStayText) {
  const std::string markup = "<script>\"&\x1b[2J\xff";
  Spec spec = TwoArms();
  spec.arms[0].name = markup;
  std::vector<RunResult> runs = RunsOf({{1, 2}, {0, 2}});
  runs[0].host = runs[0].reason = runs[0].last_words = runs[0].folder = markup;
  runs[0].stack = {markup};
  const Summary summary = Summarize(spec, runs);
  const std::string html = HtmlReport(markup, summary);
  EXPECT_THAT(html, Not(HasSubstr("<script")));
  EXPECT_THAT(html, HasSubstr("&#60;script&#62;&#34;&#38;"));
  EXPECT_THAT(html + TextReport(summary) + ToJson(summary), Not(HasSubstr("\x1b")));
  EXPECT_TRUE(RunFromJson(ToJson(runs[0])));
}

}  // namespace
}  // namespace samerun::trial
