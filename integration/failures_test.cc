// Deadlocks, divergences, full disks and windows that wait.
#include "integration/harness/harness.h"

#include <csignal>

#include "schedstore/recording.h"
#include "schedstore/support/bytes.h"

namespace samerun {
namespace {

// Copies a recording, with valid checksums, and with one text in its journal changed.
void Alter(const std::string& from, const std::string& to, const std::string& text,
           const std::string& other) {
  RecordingReader reader(from);
  RecordingWriter writer(to, false);
  for (const std::string& key : reader.keys()) writer.Set(key, *reader.Get(key));
  for (const RecordingReader::File& file : reader.files()) {
    std::string content;
    reader.ReadFile(file.id, [&](std::uint64_t, std::span<const std::byte> bytes) {
      content += AsText(bytes);
    });
    writer.AddFile(file.id, file.path, AsBytes(content));
  }
  std::string journal(reader.log_size(), '\0');
  reader.ReadLog(0, std::as_writable_bytes(std::span(journal)));
  ASSERT_NE(journal.find(text), std::string::npos);
  writer.AppendLog(AsBytes(journal.replace(journal.find(text), text.size(), other)));
  writer.Finish();
}

Outcome ReplayWithOtherInput(const Argv& guest) {
  const Workspace space;
  EXPECT_TRUE(Succeeded(space.Record(guest, "rec", {}, {.input = "the first input\n"})));
  Alter(space.Path("rec"), space.Path("altered"), "the first input", "the other input");
  return space.Replay("altered");
}

TEST(Divergence, OtherOutputIsNamedAndNeverWritten) {
  const Outcome outcome = ReplayWithOtherInput({"tr", "a-z", "A-Z"});
  EXPECT_TRUE(Exited(outcome, 125));
  for (const char* part : {"diverged in window", "thread 1", "expected output", "#0 ", "write"}) {
    EXPECT_TRUE(Contains(outcome.err, part));
  }
  EXPECT_EQ(outcome.out, "");
}

TEST(Divergence, InputThatOnlyStaysInMemoryIsFoundByItsHash) {
  const Outcome outcome = ReplayWithOtherInput({"grep", "-q", "input"});
  EXPECT_TRUE(Exited(outcome, 125));
  EXPECT_TRUE(Contains(outcome.err, "expected memory"));
}

TEST(Deadlock, EndsWithTheCycleAndIsReplayed) {
  const Workspace space;
  const Outcome recorded = space.Record(Guest("tool", {"deadlock"}), "rec");
  EXPECT_EQ(recorded.signal, SIGABRT);
  for (const Outcome& outcome :
       {recorded, space.Replay("rec"), space.Run(Guest("tool", {"deadlock"}))}) {
    EXPECT_TRUE(Exited(outcome, 128 + SIGABRT));
    for (const char* part : {"deadlock", "held by thread 2", "held by thread 3", "LockBoth"}) {
      EXPECT_TRUE(Contains(outcome.err, part));
    }
  }
  EXPECT_TRUE(Contains(space.Samerun({"show", "rec"}).out, "held by thread 2"));
  const Json shown(space.Samerun({"show", "rec", "--json"}).out);
  EXPECT_EQ(shown.String("/failure/kind"), "deadlock");
  EXPECT_EQ(shown.String("ending"), "killed by SIGABRT");
  EXPECT_EQ(shown.Size("threads"), shown.Number("threads_created"));
  EXPECT_GT(shown.Number("/files/0/size"), 0);
  EXPECT_FALSE(shown.Bool("cut"));
}

TEST(FullDisk, StopsTheRecordingAndNotTheGuest) {
  const Workspace space;
  const Argv small_disk{
      "unshare", "-rm", "sh", "-c", "mkdir disk && mount -t tmpfs -o size=6m none disk && \"$@\"",
      "-"};
  if (space.RunNatively(small_disk + Argv{"rmdir", "--version"}).status != 0)
    GTEST_SKIP() << "needs user namespaces";
  space.RunNatively({"rmdir", "disk"});
  const Outcome outcome = space.RunNatively(small_disk + UnderRecord("disk/rec") +
                                            Shell("head -c 30000000 /dev/urandom | wc -c"));
  EXPECT_TRUE(Succeeded(outcome));
  EXPECT_EQ(outcome.out, "30000000\n");
  EXPECT_TRUE(Contains(outcome.err, "RECORDING STOPPED"));
}

TEST(Windows, WaitUntilTheyAreFullIfAsked) {
  const Workspace space;
  constexpr int kClients = 4;
  constexpr int kRequestsEach = 200;
  const Argv address{std::to_string(FreePort()), std::to_string(kClients)};
  const Process server = space.Start(
      UnderRun({"--stats", "stats", "--window-size", "4", "--window-timeout", "200ms"}) +
      Guest("tool", {"serve"}) + address);
  ASSERT_TRUE(server.WaitForOutput("ready\n")) << server.Err();
  ASSERT_TRUE(Succeeded(
      RunNatively(Guest("tool", {"ask"}) + address + Argv{std::to_string(kRequestsEach)})));
  ASSERT_TRUE(Succeeded(server.Wait()));
  EXPECT_LE(Json(space.Read("stats")).Number("windows"), kRequestsEach * 1.1);
}

}  // namespace
}  // namespace samerun
