#include "windowing/matcher.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <string_view>

#include "windowing/samples.h"

namespace samerun {
namespace {

// A path is written as one letter for each site.
class Server {
 public:
  explicit Server(Matcher::Options options = {}) {
    matcher->Configure(options);
    matcher->StartServing();
  }

  // What a restart with the same store would know.
  Server Restarted(Matcher::Options options, Standing standing = Standing::kLearned) const {
    Server next(options);
    for (std::uint32_t i = 0; i < matcher->trie().size(); ++i)
      next.matcher->AddEdge(matcher->trie()[i].edge);
    for (const RequestSchedule& schedule : matcher->schedules()) {
      next.matcher->AddSchedule(schedule.id, standing, schedule.precondition);
    }
    return next;
  }

  // Returns whether the request was reused.
  bool Serve(std::string_view input, std::string_view path, bool new_window = true) {
    if (new_window) matcher->OpenWindow();
    const std::uint64_t before = matcher->counts().requests_reused;
    matcher->BeginRequest(cursor_);
    Matcher::AddInput(cursor_, {reinterpret_cast<const std::uint8_t*>(input.data()), input.size()},
                      input.size());
    for (const char site : path) {
      const Step step{{ModuleId{1}, static_cast<std::uint64_t>(site)}, Operation::kMutexLock};
      matcher->Follow(cursor_, step, KeyOf(step));
    }
    matcher->EndRequest(cursor_);
    return matcher->counts().requests_reused > before;
  }

  std::unique_ptr<Matcher> matcher = std::make_unique<Matcher>();

 private:
  Cursor cursor_{};
};

TEST(Matcher, APathCountsOnlyFromTheWindowAfterItWasLearned) {
  Server server;
  EXPECT_FALSE(server.Serve("get a", "abc"));
  EXPECT_FALSE(server.Serve("get a", "abc", false));
  EXPECT_TRUE(server.Serve("get a", "abc"));
  EXPECT_EQ(server.matcher->counts().windows, 2);
  EXPECT_EQ(server.matcher->counts().windows_missed, 1);
}

TEST(Matcher, ALoopMayRepeatAnyNumberOfTimes) {
  Server server;
  server.Serve("x", "abcbcd");
  EXPECT_TRUE(server.Serve("x", "abcbcbcbcbcd"));
  EXPECT_TRUE(server.Serve("x", "abcd"));
  EXPECT_FALSE(server.Serve("x", "abd"));
  EXPECT_FALSE(server.Serve("x", "abc")) << "a path that ends early is another path";
}

TEST(Matcher, PreconditionsWidenToTheBytesThatPredictThePath) {
  Server server;
  for (const char* key : {"get aaa", "get bcd"}) server.Serve(key, "g");
  for (const char* key : {"set aaa", "set bcd"}) server.Serve(key, "s");
  ASSERT_EQ(server.matcher->schedules().size(), 2);
  Server next = server.Restarted({.frozen = true, .approved_only = false});
  EXPECT_TRUE(next.Serve("get xyz", "g"));
  EXPECT_EQ(next.matcher->counts().requests_predicted, 1);
  EXPECT_TRUE(next.Serve("put xyz", "s")) << "a wrong guess takes another branch";
  EXPECT_EQ(next.matcher->counts().requests_predicted, 1);
}

TEST(Matcher, BannedAndUnapprovedSchedulesAreMisses) {
  Server server;
  server.Serve("x", "ab");
  EXPECT_FALSE(server.Restarted({}, Standing::kBanned).Serve("x", "ab"));
  EXPECT_FALSE(server.Restarted({.frozen = false, .approved_only = true}).Serve("x", "ab"));
  EXPECT_TRUE(server.Restarted({.frozen = false, .approved_only = true}, Standing::kApproved)
                  .Serve("x", "ab"));
}

TEST(Matcher, AFrozenRestartReusesEveryPathThatWasSeenAndLearnsNone) {
  std::mt19937 random(1);
  std::vector<std::string> paths(300);
  Server server;
  for (std::string& path : paths) {
    for (unsigned left = random() % 30; left > 0; --left)
      path += static_cast<char>('a' + random() % 6);
    server.Serve("same", path);
  }
  Server next = server.Restarted({.frozen = true, .approved_only = false});
  for (const std::string& path : paths) EXPECT_TRUE(next.Serve("same", path)) << path;
  EXPECT_FALSE(next.Serve("same", "z"));
  EXPECT_FALSE(next.Serve("same", "z"));
  EXPECT_EQ(next.matcher->trie().size(), server.matcher->trie().size());
}

TEST(Samples, CoverEveryFirstUseOfAPathAndLittleElse) {
  constexpr std::uint64_t kWindows = 100'000;
  Server server;
  for (std::uint64_t window = 1; window <= kWindows; ++window) {
    server.Serve("same", window == 77'777 ? "rare" : "usual");
  }
  const std::vector<std::uint64_t> edges = SampleEdges(*server.matcher, kWindows);
  const auto sampled = [&edges](std::uint64_t window) {
    return (std::ranges::upper_bound(edges, window) - edges.begin()) % 2 == 0;
  };
  for (const std::uint64_t window : {1, 77'777, 100'000}) EXPECT_TRUE(sampled(window)) << window;
  std::uint64_t count = 0;
  for (std::uint64_t window = 1; window <= kWindows; ++window) count += sampled(window) ? 1 : 0;
  EXPECT_LT(count, kWindows / 100);
  EXPECT_TRUE(SampleEdges(*std::make_unique<Matcher>(), kWindows).empty()) << "with no clients";
}

TEST(Matcher, AFullTrieOnlyMisses) {
  const auto trie = std::make_unique<PathTrie>();
  for (std::uint64_t i = 0; i < kMaxEdges; ++i) {
    ASSERT_NE(trie->Learn(NodeId::kRequestRoot, {{ModuleId{1}, i}, Operation::kFutex}, 1), nullptr);
  }
  EXPECT_EQ(trie->Learn(NodeId::kRequestRoot, {{ModuleId{2}, 0}, Operation::kFutex}, 1), nullptr);
}

}  // namespace
}  // namespace samerun
