#include "schedstore/recording.h"

#include "schedstore/file_test_support.h"
#include "schedstore/support/bytes.h"

namespace samerun {
namespace {

std::string WholeLog(RecordingReader& reader) {
  std::string log(reader.log_size(), '\0');
  EXPECT_EQ(reader.ReadLog(0, std::as_writable_bytes(std::span(log))), log.size());
  return log;
}

std::string WholeFile(const RecordingReader& reader, std::uint32_t id) {
  std::string content;
  reader.ReadFile(id, [&](std::uint64_t offset, std::span<const std::byte> bytes) {
    EXPECT_EQ(offset, content.size());
    content += AsText(bytes);
  });
  return content;
}

class Recording : public FileTest {
 protected:
  std::string Noise(std::size_t size) {
    ByteWriter noise;
    while (noise.bytes().size() < size) noise.U64(random_());
    return noise.Take().substr(0, size);
  }

  void WriteSample() {
    RecordingWriter writer(path_, /*overwrite=*/true);
    writer.Set("command", "true");
    writer.AddFile(7, "/bin/true", AsBytes(Noise(5000)));
    for (int i = 0; i < 3; ++i) {
      writer.AppendLog(AsBytes(Noise(100)));
      writer.Commit();
    }
    writer.Finish();
  }

  // All that a reader can learn.
  std::string ReadAll() const {
    RecordingReader reader(path_);
    std::string all = (reader.complete() ? "complete" : "cut") + WholeLog(reader);
    for (const std::string& key : reader.keys()) all += key + *reader.Get(key);
    for (const auto& file : reader.files()) {
      all += std::to_string(file.id) + file.path + WholeFile(reader, file.id);
    }
    return all;
  }
  testing::AssertionResult ReadFails(const std::string& text) const {
    return Refuses([&] { ReadAll(); }, text);
  }
};

TEST_F(Recording, ReturnsWhatWasWritten) {
  const std::string big = Noise(2'500'000);
  const std::string binary("a\0b", 3);
  RecordingWriter writer(path_, /*overwrite=*/false);
  writer.Set("replaced", big);
  writer.Set("empty", "");
  writer.AppendLog(AsBytes("head"));
  writer.Commit();
  writer.Set("replaced", binary);
  writer.AppendLog(AsBytes(big));
  writer.AddFile(9, "/big", AsBytes(big));
  writer.AddFile(0, "", {});
  writer.Finish();

  RecordingReader reader(path_);
  reader.Verify();
  EXPECT_TRUE(reader.complete());
  EXPECT_EQ(reader.Get("replaced"), binary);
  EXPECT_EQ(reader.Get("empty"), "");
  EXPECT_EQ(reader.Get("absent"), std::nullopt);
  ASSERT_EQ(reader.files().size(), 2);
  EXPECT_EQ(reader.files()[1].path, "/big");
  EXPECT_EQ(reader.files()[1].size, big.size());
  EXPECT_TRUE(WholeFile(reader, 9) == big);
  EXPECT_EQ(WholeFile(reader, 0), "");
  EXPECT_TRUE(Refuses([&] { WholeFile(reader, 1); }, "file 1 is missing"));

  const std::string log = "head" + big;
  std::vector<std::byte> buffer(700'000);
  for (const std::size_t offset : {2'000'000UL, 0UL, 1'000'000UL, log.size(), 3UL}) {
    const std::size_t count = reader.ReadLog(offset, buffer);
    EXPECT_TRUE(AsText(buffer).substr(0, count) == log.substr(offset, buffer.size())) << offset;
  }
  EXPECT_EQ(Sql("PRAGMA integrity_check"), "ok");
}

TEST_F(Recording, IsPrivateAndReplacesOnlyWhenAsked) {
  SetContent("precious");
  EXPECT_TRUE(Refuses([&] { RecordingWriter(path_, false); }, "--force"));
  EXPECT_EQ(Content(), "precious");
  EXPECT_TRUE(Refuses([&] { RecordingWriter(folder_, true); }, "is a folder"));
  WriteSample();
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(path_).permissions(), perms::owner_read | perms::owner_write);
}

TEST_F(Recording, CompressesARepetitiveLog) {
  RecordingWriter writer(path_, false);
  for (int i = 0; i < 100'000; ++i)
    writer.AppendLog(AsBytes("SELECT c FROM t WHERE id=" + Noise(1)));
  writer.Finish();
  EXPECT_LT(Content().size(), 100'000 * 5);
}

TEST_F(Recording, ReadsWithoutWriteAccess) {
  WriteSample();
  const std::string expected = ReadAll();
  EXPECT_EQ(WaitFor(StartChild([&] {
              LoseWriteAccess();
              EXPECT_EQ(ReadAll(), expected);
            })),
            0);
}

TEST_F(Recording, TheFileAloneSurvivesAKillAtAnyMoment) {
  const std::string piece = Noise(3000);
  const auto write = [&](const Report& report) {
    RecordingWriter writer(path_, true);
    for (std::uint64_t count = 1;; ++count) {
      writer.AppendLog(AsBytes(piece));
      writer.Set("count", std::to_string(count));
      writer.Commit();
      report(count);
    }
  };
  for (int round = 0; round < 100; ++round) {
    const std::uint64_t committed = KillWhileWriting(write, random_() % 1000);
    ASSERT_EQ(FilesInFolder(), 1);
    RecordingReader reader(path_);
    reader.Verify();
    EXPECT_FALSE(reader.complete());
    const std::uint64_t count = std::stoul(*reader.Get("count"));
    EXPECT_GE(count, committed);
    EXPECT_EQ(reader.log_size(), count * piece.size());
  }
}

TEST_F(Recording, AFullDiskKeepsWhatWasCommitted) {
  const std::string piece = Noise(10'000);
  const auto fill = [&](rlim_t limit) {
    LimitFileSize(limit);
    RecordingWriter writer(path_, true);
    std::size_t committed = 0;
    const auto write = [&] {
      for (;; committed += piece.size()) {
        writer.AppendLog(AsBytes(piece));
        writer.Commit();
      }
    };
    EXPECT_TRUE(Refuses(write, "full"));
    EXPECT_TRUE(Refuses([&] { writer.Finish(); }, "full"));
    RecordingReader reader(path_);
    EXPECT_GT(committed, 0);
    EXPECT_EQ(WholeLog(reader).size(), committed);
  };
  for (rlim_t limit = 100'000; limit < 130'000; limit += 3000) {
    EXPECT_EQ(WaitFor(StartChild([&] { fill(limit); })), 0) << limit;
  }
}

TEST_F(Recording, NamesWhatIsWrongWithAFile) {
  EXPECT_TRUE(ReadFails("does not exist"));
  WriteSample();
  const std::string sound = Content();
  for (const std::size_t size : {0UL, 10UL, 4096UL, sound.size() / 2, sound.size() - 1}) {
    SetContent(sound.substr(0, size));
    EXPECT_TRUE(ReadFails("truncated")) << size;
  }
  SetContent("#!/bin/sh\n");
  EXPECT_TRUE(ReadFails("is not a samerun recording"));

  const std::pair<const char*, const char*> kEdits[] = {
      {"PRAGMA user_version = 2", "newer format"},
      {"PRAGMA application_id = 5", "another kind of SQLite database"},
      {"DELETE FROM chunks WHERE start = 100", "byte 100 of the log is missing"},
      {"DELETE FROM chunks WHERE start = 200", "the log has 200 bytes instead of 300"},
      {"UPDATE chunks SET start = 300 - start WHERE start > 0", "out of order"},
      {"UPDATE chunks SET (data, checksum) = (SELECT data, checksum FROM chunks WHERE start = 200)"
       " WHERE start = 100",
       "fails its checksum"},
      {"UPDATE chunks SET size = 1 << 40", "column 'size'"},
      {"UPDATE streams SET name = 'other' WHERE name = 'command'", "fails its checksum"},
      {"UPDATE summary SET complete = 0", "fails its checksum"},
      {"DROP TABLE summary", "a table is missing"},
      {"CREATE VIEW extra AS SELECT 1", "more than the format allows"},
  };
  for (const auto& [edit, message] : kEdits) {
    SetContent(sound);
    Sql(edit);
    EXPECT_TRUE(ReadFails(message)) << edit;
  }
}

TEST_F(Recording, AFlippedBitIsRefusedOrChangesNothing) {
  WriteSample();
  const std::string sound = Content();
  const std::string expected = ReadAll();
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    SetContent(FlipABit(sound, random_));
    try {
      ASSERT_TRUE(ReadAll() == expected) << round;
    } catch (const UserError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 2000);
}

}  // namespace
}  // namespace samerun
