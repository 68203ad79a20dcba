// Stock servers under `samerun run` and `record`, driven by their usual clients.
#include "integration/harness/harness.h"

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "integration/harness/server.h"

namespace samerun {
namespace {

class ServerTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!Server::Installed(GetParam())) GTEST_SKIP() << "MySQL is missing: set MYSQL_HOME";
    server_.emplace(space_, GetParam());
  }

  void ExpectServes() const {
    const LoadResult result = server_->Load();
    EXPECT_GT(result.requests_per_second, 0);
    // Transactions deadlock now and then natively too.
    EXPECT_LE(result.errors, GetParam().ends_with("-rw") ? 1 + result.requests_per_second / 50 : 0);
  }

  const Workspace space_;
  std::optional<Server> server_;
};

std::string LoadName(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

class Servers : public ServerTest {};
INSTANTIATE_TEST_SUITE_P(, Servers,
                         testing::Values("memcached", "redis", "apache", "nginx", "mariadb-point",
                                         "mariadb-rw", "mysql-point", "mysql-rw"),
                         LoadName);

TEST_P(Servers, BootServeAndStop) {
  server_->Start(UnderRun({"--stats", "stats.json"}));
  ExpectServes();
  ASSERT_TRUE(Succeeded(server_->Stop()));
  const Json stats(space_.Read("stats.json"));
  EXPECT_GT(stats.Number("requests"), 10) << stats.text();
  EXPECT_GT(stats.Number("requests_reused"), 0) << stats.text();
}

TEST_P(Servers, ReplayWithoutTheirFiles) {
  server_->Start(UnderRecord("rec"));
  ExpectServes();
  const Outcome recorded = server_->Stop();
  ASSERT_TRUE(Succeeded(recorded));
  std::filesystem::remove_all(space_.Path("server"));
  EXPECT_TRUE(SameBehaviour(recorded, space_.Replay("rec")));
  EXPECT_FALSE(space_.Exists("server"));
}

class Databases : public ServerTest {
 protected:
  void TearDown() override {
    if (IsSkipped() || HasFailure()) return;
    EXPECT_TRUE(Succeeded(server_->Stop()));
  }

  void CreateCounters() const {
    server_->Sql(
        "CREATE TABLE counters (id INT PRIMARY KEY, n INT); INSERT INTO counters VALUES (0, 0), "
        "(1, 0)");
  }

  // Runs each in a client of its own, all at once.
  void ExpectAllSucceed(const Argv& scripts) const {
    std::list<Process> clients;
    for (const std::string& script : scripts) {
      clients.emplace_back(server_->SqlClient(script));
    }
    for (const Process& client : clients) ASSERT_TRUE(Succeeded(client.Wait()));
  }

  // Computes for hours without reaching a point.
  static constexpr char kEndless[] = "BENCHMARK(1000000000000, 3 * 7)";
};
INSTANTIATE_TEST_SUITE_P(, Databases, testing::Values("mariadb-rw", "mysql-rw"), LoadName);

TEST_P(Databases, SixtyFourClientsContendForRows) {
  server_->Start(UnderRun());
  CreateCounters();
  std::string transactions = "DO SLEEP(0.5);";  // Until all have connected.
  for (int i = 0; i < 5; ++i) transactions += "BEGIN; UPDATE counters SET n = n + 1; COMMIT;";
  ExpectAllSucceed(Argv(64, transactions));
  EXPECT_EQ(server_->Sql("SELECT n FROM counters"), "320\n320\n");
}

TEST_P(Databases, AlterTableWithASmallBufferPool) {
  server_->Start(UnderRun(), {"--innodb-buffer-pool-size=16M"});
  // The readers scan more than fits, so they wait for pages while the writer does.
  ExpectAllSucceed(
      Argv{"ALTER TABLE sbtest1 ADD INDEX (c), FORCE", "UPDATE sbtest2 SET k = k + 1"} +
      Argv(8, "CHECKSUM TABLE sbtest2, sbtest3, sbtest4"));
  EXPECT_EQ(server_->Sql("SELECT COUNT(*) FROM sbtest1 FORCE INDEX (c)"), "25000\n");
}

TEST_P(Databases, KillEndsACpuBoundQuery) {
  server_->Start(UnderRun());
  const Process victim(server_->SqlClient(std::string("SELECT ") + kEndless));
  std::string id;
  ASSERT_TRUE(Eventually([&] {
    id = server_->Sql(
        "SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT BENCH%'");
    return !id.empty();
  }));
  server_->Sql("KILL " + id);
  EXPECT_TRUE(Exited(victim.Wait(), 1));
}

TEST_P(Databases, AStatementTimeoutEndsACpuBoundQuery) {
  server_->Start(UnderRun());
  const std::string limit =
      GetParam().starts_with("mysql") ? "max_execution_time = 200" : "max_statement_time = 0.2";
  const Outcome outcome =
      RunNatively(server_->SqlClient("SET " + limit + "; SELECT " + kEndless + " FROM sbtest1"));
  EXPECT_TRUE(Contains(outcome.err, "exceeded")) << outcome;
}

TEST_P(Databases, CommittedRowsSurviveKill9) {
  server_->Start(UnderRun());
  CreateCounters();
  ExpectServes();
  const Process uncommitted(server_->SqlClient(
      "UPDATE counters SET n = 1; BEGIN; UPDATE counters SET n = 2; SELECT 'open'; DO SLEEP(100)"));
  ASSERT_TRUE(uncommitted.WaitForOutput("open"));
  ASSERT_EQ(server_->Kill().signal, SIGKILL);
  server_->Start(UnderRun());
  EXPECT_EQ(server_->Sql("SELECT n FROM counters"), "1\n1\n");
}

TEST(Redis, ServesWithIoThreadsAndSavesInTheBackground) {
  const Workspace space;
  Server server(space, "redis");
  const auto ask = [&](const Argv& request) {
    return RunNatively(server.RedisClient(request)).out;
  };
  server.Start(UnderRun(), {"--io-threads", "2", "--io-threads-do-reads", "yes", "--save", ""});
  EXPECT_TRUE(Succeeded(RunNatively(
      server.RedisClient({"-c", "32", "-n", "1000", "-t", "set,get"}, "redis-benchmark"))));
  EXPECT_EQ(ask({"SET", "kept", "yes"}), "OK\n");
  EXPECT_TRUE(Contains(ask({"BGSAVE"}), "started"));
  ASSERT_TRUE(
      Eventually([&] { return bool(Contains(ask({"INFO"}), "rdb_bgsave_in_progress:0")); }));
  ASSERT_TRUE(Succeeded(server.Stop()));
  server.Start(UnderRun());
  EXPECT_EQ(ask({"GET", "kept"}), "yes\n");
  EXPECT_TRUE(Succeeded(server.Stop()));
}

}  // namespace
}  // namespace samerun
