// `record --keep` and `save`: recordings that start from a snapshot.
#include "integration/harness/harness.h"

#include <csignal>
#include <filesystem>

#include "integration/harness/server.h"
#include "schedstore/recording.h"
#include "supervisor/control/channel.h"
#include "supervisor/flight/carried_agent.h"

namespace samerun {
namespace {

class Flight : public testing::Test {
 protected:
  Json Show(const std::string& recording) const {
    return Json(space_.Samerun({"show", recording, "--json"}).out);
  }
  double Status(pid_t pid, const std::string& field) const {
    return Json(space_.Samerun({"status", std::to_string(pid), "--json"}).out).Number(field);
  }
  double Dropped(pid_t pid) const {
    const Json status(space_.Samerun({"status", std::to_string(pid), "--json"}).out);
    return status.Number("uptime_seconds") - status.Number("history_seconds");
  }
  Outcome Save(pid_t pid, const Argv& flags) const {
    return space_.Samerun(Argv{"save", std::to_string(pid)} + flags);
  }

  // Runs until the history has moved on, and then crashes.
  Outcome RecordCrash(const std::string& keep, int snapshots) const {
    const Process guest =
        space_.Start(UnderRecord("rec", {"--keep", keep}) + Guest("service", {"churn"}));
    EXPECT_TRUE(guest.WaitForOutput("round 0 ")) << guest.Err();
    EXPECT_TRUE(Eventually([&] {
      return Status(guest.pid(), "snapshots") >= snapshots && Dropped(guest.pid()) > 0.05;
    }));
    const pid_t supervisor = TracerOf(guest.pid());
    space_.Write("crash", "");
    // The recording ends with the guest's last process, which is not its first.
    EXPECT_TRUE(Eventually([&] { return StatusField(supervisor, "VmSize").empty(); }));
    return guest.Wait();
  }

  const Workspace space_;
};

TEST_F(Flight, ACrashKeepsItsLastMoments) {
  const Outcome recorded = RecordCrash("200ms", 4);
  ASSERT_EQ(recorded.signal, SIGSEGV) << recorded;
  EXPECT_GT(Show("rec").Number("dropped_seconds"), 0);
  const Outcome replayed = space_.Replay("rec");
  EXPECT_EQ(replayed.signal, SIGSEGV) << replayed.err;
  EXPECT_TRUE(Contains(replayed.out, "round "));
  EXPECT_LT(replayed.out.size(), recorded.out.size());
  EXPECT_TRUE(recorded.out.ends_with(replayed.out));

  const Outcome debugged = space_.Samerun({"replay", "rec", "--gdb", "--", "-batch", "-ex",
                                           "continue", "-ex", "reverse-stepi", "-ex", "bt"});
  EXPECT_TRUE(Contains(debugged.out, "SIGSEGV")) << debugged;
  EXPECT_TRUE(Contains(debugged.out, "Scenario_churn")) << debugged;
  ASSERT_TRUE(Succeeded(space_.Samerun({"show", "rec", "--html", "page.html", "--no-races"})));
  EXPECT_TRUE(Contains(space_.Read("page.html"), "Scribble"));
  // The first thread reads the digest without the lock, which the others take.
  const Outcome races = space_.Samerun({"races", "rec", "--json"});
  ASSERT_TRUE(Exited(races, 1));
  const Json found(races.out);
  for (std::size_t i = 0; i < found.Size("races"); ++i) {
    const std::string accesses = "/races/" + std::to_string(i) + "/accesses/";
    EXPECT_TRUE(found.Number(accesses + "0/thread") == 1 ||
                found.Number(accesses + "1/thread") == 1)
        << races.out;
  }
}

TEST_F(Flight, ASizeBoundsTheFileAndItsMappedFiles) {
  ASSERT_EQ(RecordCrash("150KB", 12).signal, SIGSEGV);
  const RecordingReader recording(space_.Path("rec"));
  // The guest reads random bytes, which do not compress, and maps a new file in each round.
  EXPECT_LT(recording.log_size() - recording.log_start(), recording.log_size() / 2);
  EXPECT_LT(recording.files().size(), recording.files().back().id / 2);
  EXPECT_EQ(space_.Replay("rec").signal, SIGSEGV);
}

TEST_F(Flight, ASnapshotIsReplayedByTheAgentThatItCarries) {
  const Outcome recorded = RecordCrash("200ms", 4);
  // Copies the recording as another build would have written it.
  const auto rewrite = [this](const std::string& name, const CarriedAgent& agent) {
    RecordingReader from(space_.Path("rec"));
    RecordingWriter to(space_.Path(name), false);
    CopyRecording(from, to);
    FlightOrigin origin = ReadOrigin(from).value();
    origin.agent = HashOfAgent(agent.code);
    to.Set(kOriginKey, Encode(origin));
    to.Set(kAgentKey, Encode(agent));
    to.Finish();
  };
  CarriedAgent other = OwnAgent();
  other.code += std::string(3 * kPageSize, 'x');
  rewrite("other", other);
  const Outcome replayed = space_.Replay("other");
  EXPECT_EQ(replayed.signal, SIGSEGV) << replayed.err;
  EXPECT_TRUE(!replayed.out.empty() && recorded.out.ends_with(replayed.out));
  rewrite("foreign", {other.interface + 1, "9.9", other.code});
  EXPECT_TRUE(Refused(space_.Replay("foreign"), 125, "9.9"));
}

TEST_F(Flight, TheAgentsInterfaceIsThatOfTheLastRelease) {
  EXPECT_EQ(OwnAgent().interface, 0x1439f1a653b2f5dfUL)
      << "A struct that the agent shares has changed, so earlier flight recordings would be "
         "refused. "
         "Add fields at the end of World instead: see docs/formats.md.";
}

TEST_F(Flight, ARunShorterThanItsHistoryIsKeptWhole) {
  const Outcome recorded = space_.Record(Guest("racy", {"printing"}), "rec", {"--keep", "1h"});
  ASSERT_TRUE(Succeeded(recorded));
  EXPECT_TRUE(SameBehaviour(recorded, space_.Replay("rec")));
}

TEST_F(Flight, BadRequestsAreRefused) {
  EXPECT_TRUE(Refused(space_.Record({"true"}, "rec", {"--keep", "soon"}), 125, "soon"));
  EXPECT_TRUE(Refused(space_.Record({"true"}, "rec", {"--keep", "0s"}), 125, "too little"));
  const Process guest = space_.Start(UnderRecord("rec") + Guest("tool", {"await_term"}));
  ASSERT_TRUE(guest.WaitForOutput("ready"));
  EXPECT_TRUE(Refused(Save(guest.pid(), {"-o", "rec"}), 125, "already exists"));
  EXPECT_TRUE(Refused(Save(guest.pid(), {"-o", "rec", "-f"}), 125, "being recorded"));
  EXPECT_TRUE(Refused(Save(guest.pid(), {"-o", "absent/copy"}), 125, "absent"));
  EXPECT_TRUE(Succeeded(Save(guest.pid(), {"-o", "copy"})));
}

class FlightOfServer : public Flight, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(, FlightOfServer, testing::Values("mariadb-rw", "apache"));

TEST_P(FlightOfServer, WhatIsSavedUnderLoadReplays) {
  Server server(space_, GetParam());
  server.Start(UnderRecord("rec", {"--keep", "500ms"}));
  const double booted = Status(server.pid(), "uptime_seconds");
  const Process load(server.LoadCommand(3, 8));
  ASSERT_TRUE(Eventually([&] { return Dropped(server.pid()) > booted + 0.2; }));
  ASSERT_TRUE(Succeeded(Save(server.pid(), {"-o", "saved"})));
  ASSERT_TRUE(Succeeded(load.Wait()));
  ASSERT_TRUE(Succeeded(server.Stop()));
  EXPECT_GT(Show("saved").Number("dropped_seconds"), 0);
  EXPECT_TRUE(Succeeded(space_.Replay("saved")));
  // This one ends with a check of all memory.
  EXPECT_TRUE(Succeeded(space_.Replay("rec")));
}

}  // namespace
}  // namespace samerun
