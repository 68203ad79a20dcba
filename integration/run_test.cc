// `samerun run` on small guests.
#include "integration/harness/families.h"

#include <elf.h>
#include <sys/syscall.h>

#include <csignal>

namespace samerun {
namespace {

class RunSteady : public ScenarioTest {};
INSTANTIATE_TEST_SUITE_P(, RunSteady, testing::ValuesIn(SteadyScenarios()), ScenarioName);

TEST_P(RunSteady, BehavesAsNatively) {
  EXPECT_TRUE(SameBehaviour(native_, Workspace().Run(guest_)));
}

class RunVarying : public ScenarioTest {};
INSTANTIATE_TEST_SUITE_P(, RunVarying, testing::ValuesIn(VaryingScenarios()), ScenarioName);

TEST_P(RunVarying, FinishesWithANewStoreAndWithWhatItLearned) {
  const Workspace space;
  for (int run = 0; run < 2; ++run) {
    const Outcome outcome = space.Run(guest_);
    ASSERT_TRUE(Succeeded(outcome)) << "run " << run;
    EXPECT_TRUE(outcome.out.ends_with("ok\n")) << outcome;
  }
}

class RunRacy : public ScenarioTest {};
INSTANTIATE_TEST_SUITE_P(, RunRacy, testing::ValuesIn(RacyScenarios()), ScenarioName);

TEST_P(RunRacy, GivesOneOutputOnABusyMachine) {
  ASSERT_TRUE(VariesNatively(guest_));
  const Workspace trained;
  const Outcome first = trained.Run(guest_);
  ASSERT_TRUE(Succeeded(first));
  const BusyMachine busy;
  for (int run = 0; run < Runs(4); ++run) {
    ASSERT_TRUE(SameBehaviour(first, Workspace().Run(guest_))) << "with a new store, run " << run;
  }
  EXPECT_TRUE(SameBehaviour(first, trained.Run(guest_))) << "with the first run's store";
}

TEST(Run, TakesEveryFormOfExecutable) {
  for (const std::string form : {"", "-static", "-stripped", "-nopie"}) {
    EXPECT_EQ(Workspace().Run(Guest("pthreads" + form, {"condition_broadcast"})).out, "ok\n")
        << form;
  }
  const Workspace space;
  space.Write("script", "#!/bin/sh\necho \"$1\"\n", 0755);
  EXPECT_EQ(space.Run({"./script", "[a,b] --frozen"}).out, "[a,b] --frozen\n");
}

TEST(Run, SupportsTheCppRuntime) {
  const Outcome outcome = Workspace().Run(Guest("runtime"));
  EXPECT_TRUE(Succeeded(outcome));
  EXPECT_EQ(outcome.out, "thrown\ncalled again\nstopped\n");
}

TEST(Run, KeepsStdinStdoutStderrAndTheExitStatus) {
  const Argv guest = Shell("tr a-z A-Z | cat; echo problem >&2; exit 42");
  const Launch launch{.input = std::string(200'000, 'x')};
  EXPECT_TRUE(SameBehaviour(RunNatively(guest, launch), Workspace().Run(guest, {}, launch)));
}

TEST(Run, KeepsThePidAndTheParent) {
  const Outcome outcome = Workspace().Run(Shell("echo $$ $PPID"));
  EXPECT_EQ(outcome.out, std::to_string(outcome.pid) + " " + std::to_string(getpid()) + "\n");
}

TEST(Run, KeepsTheEnvironment) {
  const Workspace space;
  const Argv command = Argv{"env", "-i", "ONLY=this"} + UnderRun({"--store", "store.db"});
  EXPECT_EQ(space.RunNatively(command + Argv{"/usr/bin/env"}).out, "ONLY=this\n");
}

TEST(Run, DiesOfTheGuestsSignal) {
  EXPECT_EQ(Workspace().Run(Guest("tool", {"crash"})).signal, SIGSEGV);
}

TEST(Run, DeliversASignalFromOutside) {
  const Workspace space;
  const Process guest = space.Start(UnderRun() + Guest("tool", {"await_term"}));
  ASSERT_TRUE(guest.WaitForOutput("ready\n"));
  guest.Signal(SIGTERM);
  EXPECT_TRUE(Succeeded(guest.Wait()));
}

TEST(Run, SendsEveryReplyInOrderAndBeforeTheClose) {
  const Workspace space;
  const bool one_core = space.RunNatively({"nproc"}).out == "1\n";
  for (const Argv& wrapper : {UnderRun(), UnderRecord("rec")}) {
    const std::string port = std::to_string(FreePort());
    const Process server = space.Start(wrapper + Guest("handover", {"numbers", port}));
    ASSERT_TRUE(server.WaitForOutput("ready\n"));
    EXPECT_TRUE(Succeeded(space.RunNatively(Guest("handover", {"count", port}))));
    EXPECT_EQ(server.Wait().out, one_core ? "ready\nalone\nok\n" : "ready\nhelped\nok\n");
  }
  EXPECT_TRUE(Succeeded(space.Replay("rec")));
}

TEST(Run, WritesTheBytesThatWereThereWhenTheWriteBegan) {
  EXPECT_TRUE(Succeeded(Workspace().Run(Guest("handover", {"written_bytes"}))));
}

TEST(Run, RefusesAMissingProgramWith127) {
  EXPECT_TRUE(Refused(Workspace().Run({"no-such-program"}), 127, "no-such-program"));
  EXPECT_TRUE(Refused(Workspace().Run({"./no-such-file"}), 127, "no-such-file"));
}

TEST(Run, RefusesWhatIsNotExecutableWith126) {
  const Workspace space;
  space.Write("notes", "echo hello\n");
  EXPECT_TRUE(Refused(space.Run({"./notes"}), 126, "notes"));
  EXPECT_TRUE(Refused(space.Run({"/usr"}), 126, "/usr"));
}

// A whole i386 program that exits with 0.
std::string Program32() {
  constexpr Elf32_Addr kBase = 0x8048000;
  struct Image {
    Elf32_Ehdr header;
    Elf32_Phdr segment;
    unsigned char code[8];
  };
  const Image image{{{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS32, ELFDATA2LSB, EV_CURRENT},
                     ET_EXEC,
                     EM_386,
                     EV_CURRENT,
                     kBase + offsetof(Image, code),
                     offsetof(Image, segment),
                     0,
                     0,
                     sizeof(Elf32_Ehdr),
                     sizeof(Elf32_Phdr),
                     1,
                     0,
                     0,
                     0},
                    {PT_LOAD, 0, kBase, kBase, sizeof(Image), sizeof(Image), PF_R | PF_X, 4096},
                    {0x31, 0xc0, 0x40, 0x31, 0xdb, 0xcd, 0x80}};
  return {reinterpret_cast<const char*>(&image), sizeof image};
}

TEST(Run, RefusesA32BitProgram) {
  const Workspace space;
  space.Write("old", Program32(), 0755);
  const Outcome outcome = space.Run({"./old"});
  EXPECT_TRUE(Refused(outcome, outcome.status == 126 ? 126 : 125, "32-bit"));
}

TEST(Run, SaysSoWhenPtraceIsForbidden) {
  const Argv command = Guest("deny_syscall", {"errno", std::to_string(SYS_ptrace)}) + UnderRun() +
                       Argv{"echo", "ran"};
  const Outcome outcome = Workspace().RunNatively(command, kWithoutLeakCheck);
  EXPECT_TRUE(Refused(outcome, 125, "ptrace"));
  EXPECT_EQ(outcome.out, "");
}

}  // namespace
}  // namespace samerun
