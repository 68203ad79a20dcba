// samerun in front of a service: the launcher, `status`, and the way from staging to production.
#include "integration/harness/harness.h"

#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "integration/harness/server.h"
#include "supervisor/control/channel.h"

namespace samerun {
namespace {

namespace fs = std::filesystem;

Argv AsNobody() { return {"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}; }

// Zombies count as gone.
bool Alive(pid_t pid) { return !StatusField(pid, "VmSize").empty(); }

class Production : public testing::Test {
 protected:
  Json Status(pid_t pid) const {
    const Outcome outcome = space_.Samerun({"status", std::to_string(pid), "--json"});
    EXPECT_TRUE(Succeeded(outcome));
    return Json(outcome.out);
  }

  // Copies samerun and a guest to where any user can run them, and write.
  void Publish(const std::string& guest) const {
    fs::permissions(space_.Path(""), fs::perms::all);
    fs::copy_file(SamerunPath(), space_.Path("samerun"));
    fs::copy_file(Guest(guest)[0], space_.Path(guest));
  }

  // The pids in the lines "ready PID", once there are so many.
  static std::vector<pid_t> ReadyPids(const Process& guest, std::size_t count) {
    EXPECT_TRUE(Eventually([&] { return Lines(guest.Out()).size() >= count; })) << guest.Err();
    std::vector<pid_t> pids;
    for (const std::string& line : Lines(guest.Out())) pids.push_back(std::stoi(line.substr(6)));
    return pids;
  }

  const Workspace space_;
};

TEST_F(Production, StatusAndMetricsFollowAServer) {
  const Argv address{std::to_string(FreePort()), "3"};
  const Argv flags{"--metrics", "m.prom", "--window-size", "2"};
  const Process server = space_.Start(UnderRun(flags) + Guest("tool", {"serve"}) + address);
  ASSERT_TRUE(server.WaitForOutput("ready\n")) << server.Err();
  EXPECT_EQ(Status(server.pid()).Number("requests_reused"), 0);
  const Argv ask = Guest("tool", {"ask", address[0], "1", "100"});
  ASSERT_TRUE(Succeeded(RunNatively(ask)));
  const Json status = Status(server.pid());
  SCOPED_TRACE(status.text());
  EXPECT_EQ(status.Number("requests"), 100);
  EXPECT_EQ(status.Number("/misses/new_path") + status.Number("requests_reused"), 100);
  EXPECT_EQ(status.Number("window_size"), 1);
  EXPECT_GT(status.Number("window_wait_seconds"), 0);
  EXPECT_TRUE(Contains(space_.Samerun({"status", std::to_string(server.pid())}).out, "new path"));
  EXPECT_TRUE(Eventually(
      [&] { return bool(Contains(space_.Read("m.prom"), "\nsamerun_requests_total 100\n")); }));
  EXPECT_TRUE(Contains(space_.Read("m.prom"), "\nsamerun_misses_total{reason=\"banned\"} 0\n"));
  EXPECT_TRUE(Refused(space_.Samerun({"save", std::to_string(server.pid()), "-o", "rec"}), 125,
                      "not being recorded"));
}

TEST_F(Production, BadArgumentsAreRefused) {
  EXPECT_TRUE(Refused(space_.Samerun({"status", "99999999999"}), 125, "no process"));
  EXPECT_TRUE(Refused(space_.Samerun({"status", std::to_string(getpid())}), 125, "under samerun"));
  EXPECT_TRUE(Refused(space_.Run({"true"}, {"--metrics", "absent/m"}), 125, "absent/m"));
}

TEST_F(Production, SilentAndBadClientsHoldUpNobody) {
  const Process guest = space_.Start(UnderRun() + Guest("tool", {"await_term"}));
  ASSERT_TRUE(guest.WaitForOutput("ready"));
  std::list<ControlClient> silent;
  for (int i = 0; i < 100; ++i) silent.emplace_back(guest.pid());
  EXPECT_THROW(ControlClient(guest.pid()).Ask(std::string(20000, '\xff')), std::runtime_error);
  EXPECT_EQ(Status(guest.pid()).Number("processes"), 1);
  guest.Signal(SIGTERM);
  EXPECT_TRUE(Succeeded(guest.Wait()));
}

TEST_F(Production, AnOrdinaryUserRunsItAndOnlyThatUserAndRootMayAsk) {
  if (geteuid() != 0) GTEST_SKIP() << "changing users needs root";
  Publish("tool");
  const Process guest =
      space_.Start(AsNobody() + Argv{"./samerun", "run", "--", "./tool", "await_term"});
  ASSERT_TRUE(guest.WaitForOutput("ready")) << guest.Err();
  const Argv ask{"./samerun", "status", std::to_string(guest.pid())};
  EXPECT_TRUE(Succeeded(space_.RunNatively(ask)));
  EXPECT_TRUE(Succeeded(space_.RunNatively(AsNobody() + ask)));
  EXPECT_TRUE(Refused(space_.RunNatively(Argv{"setpriv", "--reuid=1"} + ask), 125, "another user"));
  guest.Signal(SIGTERM);
  EXPECT_TRUE(Succeeded(guest.Wait()));
}

TEST_F(Production, TheSupervisorGivesUpRootWithItsGuestAndKeepsWorking) {
  if (geteuid() != 0) GTEST_SKIP() << "changing users needs root";
  Publish("service");
  const Process guest =
      space_.Start(UnderRecord("rec", {"--stats", "stats.json", "--store", "store"}) +
                   Argv{"./service", "drop_root"});
  ASSERT_TRUE(guest.WaitForOutput("dropped; no new privileges: 1")) << guest.Out() << guest.Err();
  const pid_t supervisor = TracerOf(guest.pid());
  for (const auto& task : fs::directory_iterator("/proc/" + std::to_string(supervisor) + "/task")) {
    const pid_t thread = std::stoi(task.path().filename());
    EXPECT_TRUE(Eventually([&] {
      return StatusField(thread, "Uid") == "65534\t65534\t65534\t65534" &&
             StatusField(thread, "CapPrm") == "0000000000000000";
    }));
  }
  const Argv save{"./samerun", "save", std::to_string(guest.pid()), "-o", "copy"};
  EXPECT_TRUE(Refused(space_.RunNatively(AsNobody() + save), 125, "belongs to root"));
  space_.Write("go", "");
  const Outcome recorded = guest.Wait();
  ASSERT_TRUE(Succeeded(recorded));
  EXPECT_TRUE(Contains(recorded.out, "exec works"));
  EXPECT_TRUE(Contains(recorded.err, "no data race"));
  EXPECT_GT(Json(space_.Read("stats.json")).Number("points"), 0);
  EXPECT_TRUE(SameBehaviour(recorded, space_.Replay("rec")));
}

TEST_F(Production, SystemdHearsFromTheMainPid) {
  const Process manager = space_.Start(Guest("service", {"manager"}));
  ASSERT_TRUE(manager.WaitForOutput("listening"));
  Server redis(space_, "redis");
  redis.Start(Argv{"env", "NOTIFY_SOCKET=" + space_.Path("notify")} + UnderRun(),
              {"--supervised", "systemd"});
  EXPECT_TRUE(manager.WaitForOutput(std::to_string(redis.pid()) + " READY=1")) << manager.Out();
  EXPECT_TRUE(Succeeded(redis.Stop()));
}

TEST_F(Production, SigtermToEveryProcessEndsInACleanShutdown) {
  const Process guest =
      space_.Start(UnderRun({"--stats", "stats.json"}) + Guest("service", {"family"}));
  const std::vector<pid_t> pids = ReadyPids(guest, 2);
  for (const pid_t pid : pids) EXPECT_EQ(Status(pid).Number("processes"), 2);
  const pid_t supervisor = TracerOf(guest.pid());
  ASSERT_GT(supervisor, 0);
  ASSERT_EQ(kill(supervisor, SIGTERM), 0);
  for (const pid_t pid : pids) ASSERT_EQ(kill(pid, SIGTERM), 0);
  EXPECT_TRUE(Succeeded(guest.Wait()));
  EXPECT_EQ(Json(space_.Read("stats.json")).Number("threads_created"), 2);
  EXPECT_TRUE(Eventually([&] { return !Alive(supervisor); }));
}

TEST_F(Production, ADaemonOutlivesItsLauncher) {
  const Process guest = space_.Start(UnderRecord("rec") + Guest("service", {"daemonize"}));
  const pid_t daemon = ReadyPids(guest, 1).at(0);
  EXPECT_TRUE(Eventually([&] { return !guest.Running(); }));
  EXPECT_EQ(Status(daemon).Number("recording"), 1);
  const pid_t supervisor = TracerOf(daemon);
  ASSERT_EQ(kill(daemon, SIGTERM), 0);
  ASSERT_TRUE(Eventually([&] { return !Alive(supervisor); }));
  EXPECT_TRUE(Contains(space_.Replay("rec").out, "\nok\n"));
}

TEST_F(Production, SeveralServersShareAStore) {
  std::list<Process> servers;
  std::list<Process> clients;
  for (int i = 0; i < 3; ++i) {
    const std::string port = std::to_string(FreePort());
    servers.emplace_back(UnderRun({"--store", "s.db"}) + Guest("tool", {"serve", port, "2"}),
                         space_.Inside({}));
    ASSERT_TRUE(servers.back().WaitForOutput("ready"));
    clients.emplace_back(Guest("tool", {"ask", port, "2", "1000"}));
  }
  for (const Process& server : servers) EXPECT_TRUE(Succeeded(server.Wait()));
  const Json list(space_.Samerun({"store", "list", "--json", "--store", "s.db"}).out);
  double hits = 0;
  for (std::size_t i = 0; i < list.Size("schedules"); ++i) {
    hits += list.Number("/schedules/" + std::to_string(i) + "/hits");
  }
  EXPECT_EQ(hits, 3 * 2 * 1000) << list.text();
}

TEST_F(Production, ACrashBansTheScheduleOfItsRequestAlone) {
  const std::string port = std::to_string(FreePort());
  const Process server = space_.Start(UnderRun() + Guest("service", {"fragile", port}));
  ASSERT_TRUE(server.WaitForOutput("ready"));
  RunNatively({"bash", "-c",
               "exec 3<>/dev/tcp/127.0.0.1/" + port +
                   "; for r in ping ping ping boom; do printf $r >&3; read -u 3; done"});
  EXPECT_EQ(server.Wait().signal, SIGABRT);
  // Another name for the program leads to the same default store.
  fs::create_symlink(Guest("service")[0], space_.Path("alias"));
  const Json list(space_.Samerun({"store", "list", "--json", "--program", "./alias"}).out);
  ASSERT_EQ(list.Size("schedules"), 2) << list.text();
  for (const std::string schedule : {"/schedules/0/", "/schedules/1/"}) {
    EXPECT_EQ(list.String(schedule + "standing"),
              list.Number(schedule + "hits") == 1 ? "banned" : "learned");
  }
}

TEST_F(Production, MySqlRestartsItself) {
  if (!Server::Installed("mysql-point")) GTEST_SKIP() << "MySQL is missing: set MYSQL_HOME";
  Server mysql(space_, "mysql-point");
  // The loop that MySQL's manual gives for a monitoring process.
  const Argv monitor =
      Shell("export MYSQLD_PARENT_PID=$$; until \"$@\"; do [ $? = 16 ] || exit 1; done");
  mysql.Start(monitor + Argv{"monitor"} + UnderRun());
  const std::string first = space_.Read("server/pid");
  EXPECT_TRUE(Succeeded(space_.RunNatively(
      {"mariadb", "--no-defaults", "-S", "server/sock", "-uroot", "-e", "RESTART"})));
  ASSERT_TRUE(Eventually(
      [&] {
        return space_.Exists("server/pid") && space_.Read("server/pid") != first &&
               RunNatively(mysql.SqlClient("SELECT 1")).status == 0;
      },
      std::chrono::minutes(2)));
  EXPECT_GT(Status(std::stoi(space_.Read("server/pid"))).Number("requests"), 0);
  EXPECT_TRUE(Succeeded(mysql.Stop()));
}

TEST_F(Production, MariaDbGoesFromStagingToProduction) {
  Server mariadb(space_, "mariadb-point");
  const auto list = [](const Argv& words, const std::string& before, const std::string& after) {
    std::string text;
    for (const std::string& word : words) text.append(before).append(word).append(after);
    return text;
  };
  const auto script = [&](const Argv& words) { return "'" + list(words, "\"", "\" ") + "'\n"; };
  const std::string secret = "card_4111111111111111";
  space_.Write("trial.toml", "command = [" + list(mariadb.Command(), "'", "', ") + "]\n" +
                                 "ready = " + script(mariadb.SqlClient("SELECT 1")) +
                                 "load = " + script(mariadb.LoadCommand(1, 4)) +
                                 "check = " + script(mariadb.SqlClient("SELECT 1 AS " + secret)) +
                                 "runs = 1\n[[arm]]\nname = 'today'\n[[arm]]\nname = 'stable'\n"
                                 "under = 'samerun'\nrecord = false\nstore = 'staging.db'\n");
  const Outcome trial = space_.Samerun({"trial", "trial.toml", "-o", "trial", "--json"},
                                       {.deadline = std::chrono::minutes(5)});
  ASSERT_TRUE(Succeeded(trial));
  EXPECT_EQ(Json(trial.out).Number("/arms/1/failures"), 0) << trial;
  ASSERT_TRUE(Succeeded(space_.Samerun({"store", "approve", "--all", "--store", "staging.db"})));
  ASSERT_TRUE(Succeeded(space_.Samerun(
      {"store", "export", "-o", "approved.db", "--approved-only", "--store", "staging.db"})));
  const std::string shipped = space_.Read("approved.db");
  for (const std::string& text : Argv{secret, "SELECT", "sbtest"}) {
    EXPECT_EQ(shipped.find(text), std::string::npos) << text;
  }

  mariadb.Start(UnderRun({"--store", "approved.db", "--frozen", "--approved-only"}));
  EXPECT_EQ(mariadb.Load(1, 4).errors, 0);
  const Json status = Status(mariadb.pid());
  EXPECT_GT(status.Number("reuse"), 0.8) << status.text();
  mariadb.Sql("CREATE TABLE never_seen (n INT)");
  EXPECT_GT(Status(mariadb.pid()).Number("/misses/new_path"), status.Number("/misses/new_path"));
  EXPECT_TRUE(Succeeded(mariadb.Stop()));
  EXPECT_TRUE(space_.Read("approved.db") == shipped);
}

// The acknowledged commits are the numbers that the client has printed.
TEST_F(Production, SigkillLosesNoCommitAndLeavesNothingHalfAlive) {
  Server mariadb(space_, "mariadb-rw");
  const Argv wrapper = UnderRun({"--store", "s.db"});
  mariadb.Start(wrapper);
  mariadb.Sql("CREATE TABLE log (writer INT, n INT, PRIMARY KEY (writer, n))");
  std::minstd_rand random(testing::UnitTest::GetInstance()->random_seed());
  constexpr int kWriters = 3;
  for (int round = 0; round < Runs(2); ++round) {
    SCOPED_TRACE(round);
    std::list<Process> writers;
    for (int i = 0; i < kWriters; ++i) {
      writers.emplace_back(
          mariadb.SqlClient("delimiter //\nFOR n IN 1..100000000 DO INSERT INTO log VALUES (" +
                            std::to_string(round * kWriters + i) + ", n); SELECT n; END FOR//"));
    }
    for (const Process& writer : writers) ASSERT_TRUE(writer.WaitForOutput("1\n")) << writer.Err();
    // The store is written once a second.
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % 1100));
    const pid_t supervisor = TracerOf(mariadb.pid());
    ASSERT_GT(supervisor, 0);
    ASSERT_EQ(kill(round % 2 == 0 ? supervisor : mariadb.pid(), SIGKILL), 0);
    ASSERT_EQ(mariadb.Wait().signal, SIGKILL);
    ASSERT_TRUE(Eventually([&] { return !Alive(supervisor); }));
    ASSERT_TRUE(Succeeded(space_.Samerun({"store", "check", "--store", "s.db"})));
    mariadb.Start(wrapper);
    for (int id = round * kWriters; const Process& writer : writers) {
      const std::string last = Lines(writer.Wait().out).back();
      ASSERT_EQ(mariadb.Sql("SELECT COUNT(*) FROM log WHERE n <= " + last +
                            " AND writer = " + std::to_string(id++)),
                last + "\n");
    }
  }
  EXPECT_TRUE(Succeeded(mariadb.Stop()));
}

}  // namespace
}  // namespace samerun
