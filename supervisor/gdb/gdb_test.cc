#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <random>

#include "supervisor/gdb/packets.h"
#include "supervisor/gdb/position.h"
#include "supervisor/gdb/x86_64/stepping.h"

namespace samerun {
namespace {

class Packets : public testing::Test {
 protected:
  Packets() : connection_(Connect(), -1) {}

  UniqueFd Connect() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
    gdb_ = UniqueFd(ends[0]);
    return UniqueFd(ends[1]);
  }
  void Say(const std::string& bytes) const {
    ASSERT_EQ(write(gdb_.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  }

  UniqueFd gdb_;
  Connection connection_;
};

TEST_F(Packets, SkipNoiseAndDamage) {
  Say("+#junk$g#00$cut short$m0,1#fa");
  EXPECT_EQ(connection_.Receive(), "m0,1");
  std::string answers(8, '\0');
  answers.resize(read(gdb_.get(), answers.data(), answers.size()));
  EXPECT_EQ(answers, "-+");
}

TEST_F(Packets, AreFoundAfterRandomBytes) {
  std::mt19937 random(1);
  connection_.StopAcknowledging();
  for (int round = 0; round < 500; ++round) {
    std::string noise(random() % 40, '\0');
    for (char& byte : noise) byte = "$#+-}*\x03z"[random() % 9];
    Say(noise + "$?#3f");
    ASSERT_EQ(connection_.Receive(), "?") << noise;
  }
}

TEST_F(Packets, TellAnInterruptAndALostConnection) {
  EXPECT_FALSE(connection_.TakeInterrupt());
  Say("\x03$half");
  EXPECT_TRUE(connection_.TakeInterrupt());
  gdb_ = {};
  EXPECT_THROW(connection_.Receive(), Disconnected);
  EXPECT_THROW(connection_.Send("OK"), Disconnected);
}

TEST(PacketReader, RefusesWhatIsNoNumber) {
  EXPECT_EQ(PacketReader("fF,1").Number(','), 255U);
  for (const char* text : {"", "-1", "0x1", "1 ", "10000000000000000"}) {
    EXPECT_THROW(PacketReader(text).Number(), MalformedPacket) << text;
  }
  EXPECT_THROW(FromHex("abc"), MalformedPacket);
}

TEST(Encodings, KeepAnyBytesAsData) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  EXPECT_EQ(FromHex(ToHex(bytes)), bytes);
  EXPECT_EQ(Escape(bytes).find_first_of("$#*"), std::string::npos);
  EXPECT_EQ(EscapeXml("a<\"\n\xc3\xa9\xc3\xed\xa0\x80"), "a&#60;&#34;?\xc3\xa9????");
}

TEST(Position, EveryEarlierNameLeadsOnByTheHopsBetween) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    std::vector<Position> names{{7}};
    while (names.size() < 8) {
      names.push_back(names.back().With({{Trigger::kSite, random() % 2}, 1 + random() % 3}));
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      for (std::size_t j = 0; j < names.size(); ++j) {
        ASSERT_EQ(Leads(names[i], names[j]), i <= j);
        if (i > j) continue;
        Position reached = names[i];
        for (const Hop& hop : HopsBetween(names[i], names[j])) reached.Append(hop);
        ASSERT_EQ(reached, names[j]);
      }
    }
  }
}

TEST(WatchPieces, AreAlignedAndCoverTheMemoryExactly) {
  for (std::uint64_t start = 64; start < 72; ++start) {
    for (std::uint64_t size = 1; size <= 8; ++size) {
      std::uint64_t next = start;
      for (const Trigger& piece : WatchPieces(Trigger::kWrite, start, size)) {
        ASSERT_EQ(piece.address, next);
        ASSERT_EQ(piece.address % piece.size, 0U);
        next += piece.size;
      }
      EXPECT_EQ(next, start + size);
    }
  }
  EXPECT_GT(WatchPieces(Trigger::kWrite, 0, UINT64_MAX).size(), kDebugRegisters);
}

}  // namespace
}  // namespace samerun
