// Wrong usage, the doctor, the drop-ins for systemd, and what `cmake --install` leaves.
#include "integration/harness/harness.h"

#include <sys/syscall.h>

#include <filesystem>

namespace samerun {
namespace {

TEST(Usage, AnErrorNamesTheWordThatIsWrong) {
  const Workspace here;
  for (const auto& [arguments, message] : std::map<Argv, std::string>{
           {{"rnu", "--", "true"}, "does not take 'rnu'; choose run, record"},
           {{"store"}, "choose list, show"},
           {{"record", "--lanes", "2", "-o", "rec", "true"}, "record` does not take '--lanes'"},
           {{"record", "-o", "", "true"}, "--output is empty"},
           {{"record", "-o", "rec", "--keep", "500mb", "true"}, "or a size"},
           {{"run", "--lanes", "-1", "true"}, "--lanes cannot be '-1'"},
           {{"status", ""}, "PID cannot be ''"},
           {{"status", "099999999"}, "no process 99999999"},
           {{"status", "99999999999999999999"}, "smaller"},
           {{"show", "rec", "--races"}, "without --html"}}) {
    EXPECT_TRUE(Refused(here.Samerun(arguments), 125, message));
  }
}

TEST(Usage, AMisplacedNameDestroysNoStoreOrRecording) {
  const Workspace here;
  ASSERT_TRUE(Succeeded(here.Record({"true"}, "rec", {"--store", "db", "--no-check"})));
  const std::string before = here.Read("rec") + here.Read("db");
  for (const auto& [arguments, message] : std::map<Argv, std::string>{
           {{"run", "--stats", "db", "true"}, "a store"},
           {{"run", "--metrics", "rec", "true"}, "a recording"},
           {{"show", "rec", "--html", "db"}, "a store"},
           {{"record", "-f", "-o", "db", "--store", "./db", "true"}, "both name"},
           {{"run", "--store", "new", "--stats", "./new", "true"}, "both name"},
           {{"replay", "db"}, "it is a store"},
           {{"run", "--store", "rec", "true"}, "it is a recording"}}) {
    EXPECT_TRUE(Refused(here.Samerun(arguments), 125, message));
  }
  EXPECT_TRUE(here.Read("rec") + here.Read("db") == before);
}

TEST(Usage, OutputThatIsLostIsAFailure) {
  const Argv command{"sh", "-c", R"("$0" store list --json >/dev/full)", SamerunPath()};
  EXPECT_TRUE(Refused(Workspace().RunNatively(command), 125, "cannot write to stdout"));
}

TEST(Usage, StatsCanFollowTheGuestsOwnOutput) {
  const Workspace here;
  for (const char* end : {">out", "| cat >out"}) {
    const std::string script = std::string(R"("$0" run --stats /dev/stdout -- echo hi )") + end;
    ASSERT_TRUE(Succeeded(here.RunNatively({"sh", "-c", script, SamerunPath()})));
    EXPECT_TRUE(Contains(here.Read("out"), "hi\n{\n  \"requests\": 1,"));
  }
}

TEST(Doctor, FindsNothingWhereTheTestsRun) {
  EXPECT_TRUE(Succeeded(Workspace().Samerun({"doctor"})));
}

TEST(Doctor, NamesTheCallThatAFilterDenies) {
  const Workspace here;
  for (const auto& [call, number] :
       std::map<std::string, int>{{"ptrace", SYS_ptrace},
                                  {"seccomp", SYS_seccomp},
                                  {"personality", SYS_personality},
                                  {"memfd_create", SYS_memfd_create}}) {
    for (const char* how : {"errno", "kill"}) {
      const Outcome outcome = here.RunNatively(
          Guest("deny_syscall", {how, std::to_string(number), SamerunPath(), "doctor"}),
          kWithoutLeakCheck);
      EXPECT_TRUE(Exited(outcome, 1));
      EXPECT_TRUE(Contains(outcome.out, "add SystemCallFilter=" + call));
    }
  }
}

TEST(Doctor, NamesAStateFolderThatCannotBeMade) {
  const Workspace here;
  here.Write("file", "");
  const Outcome outcome =
      here.Samerun({"doctor"}, {.environment = {{"XDG_STATE_HOME", here.Path("file")}}});
  EXPECT_TRUE(Exited(outcome, 1));
  EXPECT_TRUE(Contains(outcome.out, "BLOCKED writing stores"));
}

TEST(Doctor, ReadsAUnitAsSystemdDoes) {
  const Workspace here;
  for (const auto& [settings, status] : std::map<std::string, int>{
           {"SystemCallFilter=@system-service", 1},
           {"SystemCallFilter=@system-service @debug \\\r\n# why\r\n seccomp @pkey", 0},
           {"SystemCallFilter=~@mount", 0},
           {"SystemCallFilter=~@mount\nSystemCallFilter=~ ptrace:EPERM", 1},
           {"SystemCallFilter=~@debug\nSystemCallFilter=", 0},
           {"LockPersonality = Yes", 1},
           {"LockPersonality=yes\nLockPersonality=no", 0},
           {"Type=simple\n[Install]\nLockPersonality=yes", 0},
           {"NoExecPaths=/\nExecPaths=/usr/b", 1},
           {"NoExecPaths=/\nExecPaths=-/usr/bin", 0},
           {"ProtectSystem=strict", 1}}) {
    here.Write("a.service", "[Service]\n" + settings);
    EXPECT_TRUE(Exited(here.Samerun({"doctor", "--unit", "a.service"}), status)) << settings;
  }
  here.Write("a.service", "not a unit");
  EXPECT_TRUE(Refused(here.Samerun({"doctor", "--unit", "a.service"}), 125, "[Service]"));
}

TEST(DropIns, RemoveEveryBlockerOfDebiansUnits) {
  const std::string units = "/lib/systemd/system/";
  if (!std::filesystem::exists(units + "redis-server.service")) GTEST_SKIP() << "no Debian units";
  const Workspace here;
  EXPECT_TRUE(Exited(here.Samerun({"doctor", "--unit", units + "redis-server.service"}), 1));
  for (const auto& folder :
       std::filesystem::directory_iterator(SourcePath("cli/package/systemd"))) {
    EXPECT_TRUE(Succeeded(here.Samerun({"doctor", "--unit", units + folder.path().stem().string(),
                                        folder.path() / "samerun.conf"})));
  }
}

TEST(Installation, TheManualAndCompletionKnowTheCommandsAndTheirOptions) {
  const Workspace here;
  ASSERT_TRUE(
      Succeeded(here.RunNatively({"cmake", "--install", BuildPath(""), "--prefix", "usr"})));
  const Outcome manual = here.RunNatively({"zcat", "usr/share/man/man1/samerun.1.gz"});
  EXPECT_TRUE(Contains(manual.out, ".TP\n\\fB\\-\\-merge"));
  for (const char* command : {"run", "record", "replay", "explore", "store learn", "doctor"}) {
    EXPECT_TRUE(Contains(manual.out, std::string("\n.SS samerun ") + command + "\n"));
  }
  const std::string complete = R"(
    source usr/share/bash-completion/completions/samerun
    COMP_WORDS=("$0" "$@") COMP_CWORD=$#
    _samerun "$0" "${@: -1}"
    echo "${COMPREPLY[@]}")";
  const Argv bash{"bash", "-c", complete, "usr/bin/samerun"};
  EXPECT_EQ(here.RunNatively(bash + Argv{"doc"}).out, "doctor\n");
  EXPECT_EQ(here.RunNatively(bash + Argv{"trial", "a.toml", "--ou"}).out, "--output\n");
}

}  // namespace
}  // namespace samerun
