// `samerun replay --gdb`, driven by stock gdb, and its server under bad input.
#include "integration/harness/harness.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <random>
#include <set>

#include "integration/harness/server.h"

namespace samerun {
namespace {

constexpr const char* kEnd = "No more reverse-execution history";

// The parts come in this order.
testing::AssertionResult Shows(const std::string& text, const std::vector<std::string>& parts) {
  std::size_t at = 0;
  for (const std::string& part : parts) {
    at = text.find(part, at);
    if (at == std::string::npos)
      return testing::AssertionFailure() << part << " is not in\n" << text;
    at += part.size();
  }
  return testing::AssertionSuccess();
}

std::vector<std::string> LinesStarting(const std::string& text, const std::string& start) {
  std::vector<std::string> lines = Lines(text);
  std::erase_if(lines, [&](const std::string& line) { return !line.starts_with(start); });
  return lines;
}

class Debug : public testing::Test {
 protected:
  Outcome Record(const std::string& scenario) const {
    return space_.Record(Guest("debuggee", {scenario}), "rec");
  }

  // A script stops at its first error, and that fails the test.
  std::string Gdb(const Argv& commands, const Argv& flags = {}) const {
    std::string script;
    for (const std::string& command : commands) script += command + "\n";
    space_.Write("script", script);
    const Outcome outcome = space_.Samerun(
        Argv{"replay", "rec", "--gdb"} + flags +
            Argv{"--", "-nx", "-batch", "-iex", "set debug-file-directory", "-x", "script"},
        {.deadline = std::chrono::minutes(2)});
    EXPECT_TRUE(Succeeded(outcome));
    return outcome.out;
  }

  // After `start`, steps forwards and back again, and compares registers and the stack.
  void ExpectStepsUndone(const Argv& start, int steps, const Argv& flags = {}) const {
    const std::string show =
        "printf \"@ %d %lx %lx %lx %lx %lx %lx %lx %x %lx %lx %lx\\n\", $_thread, $pc, $sp, $rax, "
        "$rcx, $rdx, $rsi, $rdi, $eflags, $xmm0.v2_int64[0], *(long*)$sp, *(long*)($sp-8)";
    Argv commands = start + Argv{show};
    for (int i = 0; i < 2 * steps; ++i) {
      commands = commands + Argv{i < steps ? "stepi" : "reverse-stepi", show};
    }
    const std::vector<std::string> states = LinesStarting(Gdb(commands, flags), "@");
    ASSERT_EQ(std::ssize(states), 2 * steps + 1);
    EXPECT_GT(std::ssize(std::set(states.begin(), states.end())), steps / 2);
    EXPECT_EQ(states, std::vector(states.rbegin(), states.rend()));
  }

  const Workspace space_;
};

TEST_F(Debug, GoesFromACrashBackToAnotherThreadsWrite) {
  ASSERT_EQ(Record("crash").signal, SIGSEGV);
  EXPECT_TRUE(Shows(
      Gdb({"continue", "print $_siginfo.si_code", "print own", "info threads", "watch -l pointer",
           "reverse-continue", "backtrace", "print own", "continue", "continue", "continue"}),
      {"\"reader\" received signal SIGSEGV", "$1 = 1", "$2 = 9", "\"spoiler<&\"?\"",
       "hit Hardware watchpoint", "#0  Spoil ()", "in Spoiler", "$3 = 7",
       "New value = ", "received signal SIGSEGV", "terminated with signal SIGSEGV"}));
}

TEST_F(Debug, NeedsOnlyTheRecordingAndStepsByLinesBothWays) {
  std::filesystem::copy_file(Guest("debuggee")[0], space_.Path("program"));
  ASSERT_TRUE(Succeeded(space_.Record({"./program", "adders"}, "rec")));
  std::filesystem::remove(space_.Path("program"));
  EXPECT_TRUE(
      Shows(Gdb({"tbreak Square if x == 2",
                 "continue",
                 "next",
                 "finish",
                 "reverse-step",
                 "backtrace 1",
                 "reverse-finish",
                 "print i",
                 "reverse-next",
                 "reverse-next",
                 "reverse-next",
                 "print i",
                 "step",
                 "step",
                 "step",
                 "step",
                 "step",
                 "continue",
                 "break Done",
                 "reverse-continue",
                 "print counter",
                 "continue",
                 "continue"}),
            {"Value returned is $1 = 4", "#0  Square (x=2)", "$2 = 2", "Adder (", "$3 = 0",
             "Square (x=1)", "counter 126\n", kEnd, "$4 = 126", "[Inferior 1", "exited normally"}));
}

TEST_F(Debug, MeetsTheSameBreakpointsBackwards) {
  ASSERT_TRUE(Succeeded(Record("adders")));
  const std::string show = "printf \"@ %lx %lx %ld\\n\", $fs_base, $pc, counter";
  Argv commands{"break *Adder", "break Sum", "break pthread_mutex_unlock"};
  constexpr int kHits = 21;
  for (int i = 0; i < 2 * kHits - 1; ++i) {
    commands = commands + Argv{i < kHits ? "continue" : "reverse-continue", show};
  }
  const std::vector<std::string> hits = LinesStarting(Gdb(commands), "@");
  EXPECT_GT(std::ssize(std::set(hits.begin(), hits.end())), kHits / 2);
  EXPECT_EQ(hits, std::vector(hits.rbegin(), hits.rend()));
}

TEST_F(Debug, UndoesStepsThroughSyscallsAndSwitches) {
  ASSERT_TRUE(Succeeded(Record("adders")));
  ExpectStepsUndone({"tbreak sched_yield", "continue"}, 80);
}

TEST_F(Debug, StepsBackInTheThreadThatIsSelected) {
  ASSERT_EQ(Record("crash").signal, SIGSEGV);
  EXPECT_TRUE(Shows(
      Gdb({"continue", "thread 1", "info threads", "reverse-stepi", "print $_thread", "x/i $pc"}),
      {"$1 = 1", "syscall"}));
}

TEST_F(Debug, FindsItsWayInALoopWithNoPoints) {
  ASSERT_TRUE(Succeeded(Record("loop")));
  EXPECT_TRUE(Shows(Gdb({"tbreak Done", "continue", "watch counter", "reverse-continue",
                         "reverse-continue", "delete", "watch early", "reverse-continue"}),
                    {"New value = 29999998", "New value = 29999997", "New value = 0", "_loop ()"}));
}

TEST_F(Debug, WatchesWritesBySyscallsAndStringInstructions) {
  ASSERT_TRUE(Succeeded(Record("writes")));
  EXPECT_TRUE(Shows(Gdb({"watch buffer[50001]", "continue", "continue", "continue",
                         "reverse-continue", "reverse-continue", "x/i $pc"}),
                    {"New value = 107", "read", "New value = 109", kEnd, "New value = 107",
                     "New value = 0", "syscall"}));
}

TEST_F(Debug, CallsAndAssignmentsLeaveTheReplayAlone) {
  ASSERT_TRUE(Succeeded(Record("adders")));
  EXPECT_TRUE(
      Shows(Gdb({"tbreak Sum", "continue", "print Bump(\"called\")", "print counter", "thread 1",
                 "print Square(3)", "set var counter = 5", "print counter", "continue"}),
            {"called", "$1 = 1000", "$2 = 0", "$3 = 9", "$4 = 5", "counter 126", kEnd}));
}

TEST_F(Debug, RestoresMemoryThatAForkWouldNotCopy) {
  ASSERT_TRUE(Succeeded(Record("memory")));
  EXPECT_TRUE(Shows(Gdb({"break Done", "continue", "print Square(1)", "print counter", "break Sum",
                         "reverse-continue", "print *shared", "continue", "continue"}),
                    {"$2 = 26", "$3 = 0", "counter 26", kEnd}));
}

TEST_F(Debug, FollowsAnExecOrStartsInAChosenProcess) {
  const std::string program = Guest("debuggee")[0];
  ASSERT_TRUE(Exited(
      space_.Record(Shell("'" + program + "' adders; exec '" + program + "' signal"), "rec"), 3));
  EXPECT_TRUE(Shows(Gdb({"continue", "backtrace", "continue", "continue"}),
                    {"executing new program", "received signal SIGUSR1", "#0  OnSignal",
                     "<signal handler called>", kEnd, "exited with code 03"}));
  EXPECT_TRUE(Shows(Gdb({"break Sum", "continue"}, {"--process", "debuggee"}), {"Sum (n=3)"}));
}

TEST_F(Debug, GoesBackToAnotherThreadsWriteInMemcachedUnderLoad) {
  Server server(space_, "memcached");
  server.Start(UnderRecord("rec"));
  server.Load();
  ASSERT_TRUE(Succeeded(server.Stop()));
  // Whoever made a worker has written the pointer at the start of its control block.
  EXPECT_TRUE(Shows(Gdb({"tbreak sendmsg", "continue", "watch -l *(long*)$fs_base",
                         "reverse-continue", "backtrace", "print $_thread"},
                        {"--goto", "400"}),
                    {"\"mc-worker\" hit Temporary", "New value = 0", "pthread_create", "$1 = 1"}));
  ExpectStepsUndone({"goto-window 300"}, 40, {"--goto", "400"});
}

TEST_F(Debug, ALaterSessionStartsFromTheCheckpointsOfAnEarlierOne) {
  namespace fs = std::filesystem;
  const Outcome recorded = Record("lengthy");
  ASSERT_TRUE(Succeeded(recorded));
  const int windows =
      static_cast<int>(Json(space_.Samerun({"show", "rec", "--json"}).out).Number("admissions"));
  const Argv late{"--goto", std::to_string(windows * 19 / 20)};
  const std::string show = R"(printf "@ %lx %ld %ld\n", $pc, counter, *shared)";
  const Argv commands{show, "reverse-stepi", show, "continue", show};
  const std::string first = Gdb(commands, late);
  EXPECT_TRUE(Shows(first, {recorded.out, kEnd}));
  const fs::path folder = space_.Path("rec.checkpoints");
  ASSERT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(LinesStarting(Gdb(commands, late), "@"), LinesStarting(first, "@"));

  // While the session that writes a file runs, others leave it alone.
  {
    const fs::path part = *fs::directory_iterator(folder);
    const UniqueFd file(open(part.c_str(), O_RDWR | O_CLOEXEC));
    struct flock whole {};
    whole.l_type = F_WRLCK;
    ASSERT_EQ(fcntl(file.get(), F_OFD_SETLK, &whole), 0);
    Gdb({});
    ASSERT_TRUE(fs::exists(part));
  }
  space_.Write("rec.checkpoints/stale.part", "");
  Gdb({}, {"--no-checkpoint-files"});
  EXPECT_TRUE(space_.Exists("rec.checkpoints/stale.part"));
  Gdb({});
  ASSERT_FALSE(space_.Exists("rec.checkpoints/stale.part"));

  // The session reads them, for it notices damage; and it does without them then.
  for (const fs::directory_entry& part : fs::directory_iterator(folder)) {
    ASSERT_TRUE(
        Succeeded(space_.RunNatively({"sqlite3", part.path(),
                                      "UPDATE chunks SET checksum = 0 WHERE stream IN"
                                      " (SELECT id FROM streams WHERE name LIKE 'block.%')"})));
  }
  const Outcome damaged = space_.Samerun(Argv{"replay", "rec", "--gdb"} + late +
                                         Argv{"--", "-nx", "-batch", "-ex", show});
  EXPECT_TRUE(Contains(damaged.err, "going on without")) << damaged;
  EXPECT_EQ(LinesStarting(damaged.out, "@").at(0), LinesStarting(first, "@").at(0));
}

TEST_F(Debug, RefusesWhatIsNotInTheRecording) {
  ASSERT_TRUE(Succeeded(Record("adders")));
  const Argv replay{"replay", "rec"};
  EXPECT_TRUE(Refused(space_.Samerun(replay + Argv{"--gdb", "--goto", "999"}), 125, "window 999"));
  EXPECT_TRUE(Refused(space_.Samerun(replay + Argv{"--gdb", "--process", "x"}), 125, "process x"));
  EXPECT_TRUE(Refused(space_.Samerun(replay + Argv{"--goto", "1"}), 125, "--gdb"));
  EXPECT_TRUE(Refused(space_.Samerun(replay + Argv{"--gdb-listen", "70000"}), 125, "port"));
  EXPECT_TRUE(Refused(space_.Samerun({"replay", "missing", "--gdb"}), 125, "missing"));
}

// Speaks the protocol by hand, to a server of its own.
class DebugServer : public Debug {
 protected:
  void Connect() {
    server_.emplace(Argv{SamerunPath(), "replay", "rec", "--gdb-listen", "0"}, space_.Inside({}));
    ASSERT_TRUE(Eventually([&] { return server_->Err().ends_with('\n'); }));
    const int port = std::stoi(server_->Err().substr(server_->Err().rfind(':') + 1));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    socket_ = UniqueFd(socket(AF_INET, SOCK_STREAM, 0));
    const timeval patience{30, 0};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    ASSERT_EQ(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              0);
  }

  void Write(const std::string& bytes) const {
    send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  void Send(const std::string& packet) const {
    unsigned sum = 0;
    for (const char byte : packet) sum += byte;
    Write("$" + packet + "#" + "0123456789abcdef"[sum >> 4 & 15] + "0123456789abcdef"[sum & 15]);
  }
  // Skips console output.
  std::string Receive() const {
    std::string packet;
    for (char byte = 0; read(socket_.get(), &byte, 1) == 1; packet += byte) {
      if (byte != '#') continue;
      packet.erase(0, packet.rfind('$') + 1);
      return packet.starts_with('O') && packet != "OK" ? Receive() : packet;
    }
    return "no answer";
  }
  std::string Ask(const std::string& packet) const {
    Send(packet);
    return Receive();
  }

  void ExpectNothingLeftOnHangingUp() {
    socket_ = {};
    const Outcome outcome = server_->Wait();
    EXPECT_TRUE(Succeeded(outcome));
    // Only the server is left in its group, for us to collect.
    const std::string pid = std::to_string(outcome.pid);
    EXPECT_EQ(RunNatively({"pgrep", "-g", pid}).out, pid + "\n");
  }

  std::optional<Process> server_;
  UniqueFd socket_;
};

TEST_F(DebugServer, SurvivesMalformedPackets) {
  ASSERT_TRUE(Succeeded(Record("adders")));
  ASSERT_NO_FATAL_FAILURE(Connect());
  const std::string registers = Ask("g");
  Write("noise#$g#00$" + std::string(1000000, 'x'));
  const Argv verbs{"m",
                   "M",
                   "P",
                   "Z0,",
                   "Z2,",
                   "z0,",
                   "Hg",
                   "T",
                   "qRcmd,",
                   "qGetTLSAddr:",
                   "vFile:open:",
                   "vFile:pread:",
                   "vCont;x",
                   "qXfer:auxv:read::",
                   "QPassSignals:",
                   ""};
  const Argv fields{"", ",", ":", ";", "=", "0", "1", "-1", "p", ".", "ffffffffffffffff", "zz"};
  std::mt19937 random(3);
  for (int i = 0; i < 2000; ++i) {
    std::string packet = verbs[random() % verbs.size()];
    for (unsigned left = random() % 6; left > 0; --left) packet += fields[random() % fields.size()];
    ASSERT_NE(Ask(packet), "no answer") << packet;
  }
  EXPECT_EQ(Ask("vFile:open:726563,0,0"), "F-1,2") << "`rec` is there, but was not recorded";
  EXPECT_EQ(Ask("g"), registers);
  EXPECT_TRUE(Contains(Ask("vCont;c"), "replaylog:end"));
  ExpectNothingLeftOnHangingUp();
}

TEST_F(DebugServer, IsInterruptedInALoopAndSurvivesALostConnection) {
  ASSERT_TRUE(Succeeded(Record("busy")));
  ASSERT_NO_FATAL_FAILURE(Connect());
  Send("vCont;c");
  ASSERT_TRUE(server_->WaitForOutput("busy"));
  Write("\x03");
  ASSERT_TRUE(Contains(Receive(), "T02"));
  const std::string registers = Ask("g");
  Ask("bs");
  EXPECT_NE(Ask("g"), registers);
  Ask("s");
  EXPECT_EQ(Ask("g"), registers);
  Send("vCont;c");
  ExpectNothingLeftOnHangingUp();
}

}  // namespace
}  // namespace samerun
