// The store under `samerun run`: what is reused, what is counted, and stores that are unusable.
#include "integration/harness/harness.h"

#include <filesystem>
#include <random>

namespace samerun {
namespace {

class Reuse : public testing::Test {
 protected:
  static constexpr int kClients = 4, kRequestsEach = 500;

  static Argv Flags(const Argv& more) {
    return Argv{"--store", "store.db", "--stats", "stats.json"} + more;
  }

  Json StatsOf(const Argv& guest, const Argv& flags = {}) const {
    EXPECT_TRUE(Succeeded(space_.Run(guest, Flags(flags))));
    return Json(space_.Read("stats.json"));
  }

  // Starts the small server and sends it requests with random keys.
  Json Serve(const Argv& flags = {}) const {
    const Argv address{std::to_string(FreePort()), std::to_string(kClients)};
    const Process server =
        space_.Start(UnderRun(Flags(flags)) + Guest("tool", {"serve"}) + address);
    EXPECT_TRUE(server.WaitForOutput("ready\n")) << server.Err();
    EXPECT_TRUE(Succeeded(
        RunNatively(Guest("tool", {"ask"}) + address + Argv{std::to_string(kRequestsEach)})));
    const Outcome outcome = server.Wait();
    EXPECT_TRUE(Succeeded(outcome));
    EXPECT_TRUE(Contains(outcome.out, std::to_string(kClients * kRequestsEach / 4) + " adds\n"));
    return Json(space_.Read("stats.json"));
  }

  std::string Sqlite(const std::string& statement) const {
    const Outcome outcome = space_.RunNatively({"sqlite3", "store.db", statement});
    EXPECT_TRUE(Succeeded(outcome));
    return outcome.out;
  }

  void ExpectStoreRefused(const std::string& mention, const Argv& wrapper = {}) const {
    const std::string before = space_.Read("store.db");
    const Outcome outcome = space_.RunNatively(wrapper + UnderRun(Flags({})) + guest_);
    EXPECT_TRUE(Refused(outcome, 125, mention));
    EXPECT_EQ(outcome.out, "") << "the guest must not start";
    EXPECT_TRUE(space_.Read("store.db") == before);
  }

  const Workspace space_;
  const Argv guest_ = Guest("pthreads", {"mutex"});
};

TEST_F(Reuse, StatsHoldEveryDocumentedField) {
  const Json stats = StatsOf(guest_);
  for (const char* field : {"requests_reused", "windows_reused", "preemptions", "ptrace_stops"}) {
    EXPECT_GE(stats.Number(field), 0) << field;
  }
  EXPECT_EQ(stats.Number("requests"), 1) << "a program that serves no clients is one request";
  EXPECT_EQ(stats.Number("lanes"), 1);
  EXPECT_GE(stats.Number("windows"), 1);
  EXPECT_GE(stats.Number("schedules"), 1);
  EXPECT_GE(stats.Number("sync_operations"), 4 * 200 * 2);
}

TEST_F(Reuse, ASecondRunReusesWhatTheFirstLearned) {
  EXPECT_EQ(StatsOf(guest_).Number("requests_reused"), 0);
  EXPECT_EQ(StatsOf(guest_, {"--frozen"}).Number("requests_reused"), 1);
}

TEST_F(Reuse, AFrozenRunLearnsNothing) {
  StatsOf(guest_);
  const std::string before = Sqlite(".dump");
  const Json stats = StatsOf(Guest("pthreads", {"rwlock"}), {"--frozen"});
  EXPECT_EQ(stats.Number("requests_reused"), 0);
  EXPECT_TRUE(Sqlite(".dump") == before);
}

TEST_F(Reuse, TheDefaultStoreLiesUnderXdgStateHome) {
  const Outcome outcome = space_.Run(guest_);
  EXPECT_TRUE(Succeeded(outcome));
  EXPECT_FALSE(std::filesystem::is_empty(space_.Path("state/samerun")));
}

TEST_F(Reuse, ARestartedServerReusesSchedulesOnOtherKeys) {
  Serve();
  const Json stats = Serve({"--frozen"});
  SCOPED_TRACE(stats.text());
  EXPECT_NEAR(stats.Number("requests"), kClients * kRequestsEach, kClients * 4);
  EXPECT_GE(stats.Number("requests_reused"), 0.99 * kClients * kRequestsEach);
  EXPECT_LE(stats.Number("windows_reused"), stats.Number("windows"));
  EXPECT_LE(stats.Number("schedules"), 50);
  EXPECT_LT(stats.Number("ptrace_stops"), stats.Number("requests") / 4);
}

TEST_F(Reuse, Pbzip2ReusesItsScheduleOnOtherContent) {
  const auto compress = [&](unsigned seed, const Argv& flags) {
    std::minstd_rand random(seed);
    std::string text(800'000, ' ');
    for (char& letter : text) letter = static_cast<char>('a' + random() % 16);
    space_.Write("text", text);
    space_.Write("text.bz2",
                 "");  // Replacing a file takes pbzip2 down another path than making one.
    Json stats = StatsOf({"pbzip2", "-p2", "-b1", "-kf", "text"}, flags);
    EXPECT_TRUE(space_.RunNatively({"pbzip2", "-dc", "text.bz2"}).out == text);
    return stats;
  };
  EXPECT_EQ(compress(1, {}).Number("requests_reused"), 0);
  EXPECT_EQ(compress(2, {"--frozen"}).Number("requests_reused"), 1);
}

TEST_F(Reuse, ADamagedStoreIsRefused) {
  StatsOf(guest_);
  std::string bytes = space_.Read("store.db");
  std::fill(bytes.begin() + 100, bytes.end(), 'x');
  space_.Write("store.db", bytes);
  ExpectStoreRefused("store.db");
}

TEST_F(Reuse, AForeignFileIsRefusedAsAStore) {
  Sqlite("CREATE TABLE recipes(name)");
  ExpectStoreRefused("store.db");
  space_.Write("store.db", std::string(5000, 'x'));
  ExpectStoreRefused("store.db");
}

TEST_F(Reuse, ANewerStoreIsRefused) {
  StatsOf(guest_);
  Sqlite("PRAGMA user_version = 9999");
  ExpectStoreRefused("9999");
}

TEST_F(Reuse, AReadOnlyStoreServesOnlyAFrozenRun) {
  StatsOf(guest_);
  std::filesystem::permissions(space_.Path("store.db"), std::filesystem::perms::owner_read);
  ExpectStoreRefused("store.db", WithoutPrivileges());
  EXPECT_TRUE(
      Succeeded(space_.RunNatively(WithoutPrivileges() + UnderRun(Flags({"--frozen"})) + guest_)));
}

}  // namespace
}  // namespace samerun
