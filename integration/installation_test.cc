// The doctor, the drop-ins for systemd, and what `cmake --install` leaves.
#include "integration/harness/harness.h"

#include <sys/syscall.h>

#include <filesystem>

namespace samerun {
namespace {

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
