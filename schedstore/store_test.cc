#include "schedstore/store.h"

#include <algorithm>
#include <map>

#include "schedstore/book_codec.h"
#include "schedstore/book_paths.h"
#include "schedstore/file_test_support.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

constexpr auto kReadOnly = Store::Access::kReadOnly;
constexpr auto kReadWrite = Store::Access::kReadWrite;

Book EmptyBook(std::uint64_t build = 1) {
  Book book;
  book.program = {ModuleId{build}, "/bin/server", "b" + std::to_string(build)};
  book.modules = {{ModuleId{~0ULL}, "/lib/libfoo.so", "f1"}};
  return book;
}

// Adds a request schedule whose path locks at each of `offsets`, and may return to an earlier one.
void AddRequest(Book& book, std::uint64_t id, const std::vector<std::uint64_t>& offsets) {
  std::map<std::uint64_t, NodeId> reached;
  NodeId node = NodeId::kRequestRoot;
  for (const std::uint64_t offset : offsets) {
    const Step step{{book.program.id, offset}, Operation::kMutexLock};
    const NodeId to = reached.try_emplace(offset, ChildOf(node, KeyOf(step))).first->second;
    book.edges.push_back({std::exchange(node, to), to, step});
  }
  book.edges.push_back({node, ChildOf(node, KeyOf({})), {}, ScheduleId{id}});
  Schedule& schedule = book.schedules.emplace_back();
  schedule.id = ScheduleId{id};
  schedule.hits = 1;
  schedule.precondition = {0xffff, 7, 3, 90};
}

Book RequestBook(std::uint64_t id, const std::vector<std::uint64_t>& offsets) {
  Book book = EmptyBook();
  AddRequest(book, id, offsets);
  return book;
}

Book ProgramBook(std::uint32_t departures, std::uint64_t hits) {
  Book book = EmptyBook();
  Schedule& schedule = book.schedules.emplace_back();
  for (std::uint32_t i = departures; i > 0; --i) {
    schedule.departures.push_back({ThreadId{i}, ThreadId{i + 1}, i, ~0ULL - i, i % 2 == 0});
    schedule.accesses.push_back({ModuleId{1}, i});
  }
  schedule.id = ProgramScheduleId(schedule.departures);
  schedule.kind = ScheduleKind::kProgram;
  schedule.hits = hits;
  return book;
}

Book SampleBook() {
  Book book = ProgramBook(3, 5);
  AddRequest(book, 10, {1, 2, 3, 2, 4});
  AddRequest(book, ~0ULL, {5});
  book.sites = {{{ModuleId{1}, 64}, SiteRole::kLoop}};
  return book;
}

std::string Canonical(Book book) {
  std::ranges::sort(book.edges, {},
                    [](const Edge& edge) { return std::pair(edge.from, edge.step); });
  return EncodeBook(book);
}

BuildIdOf Everywhere(const std::string& build_id) {
  return [build_id](const std::string&) { return build_id; };
}

class StoreFile : public FileTest {
 protected:
  Store Open() const { return {path_, kReadWrite}; }
  Book Load() const {
    return Store(path_, kReadOnly).Load(EmptyBook().program, Everywhere("f1")).book;
  }
  // The number of departures of the program schedule to follow, or -1.
  int Chosen(bool approved_only = false) const {
    const Book book = Load();
    const Schedule* schedule = ChooseProgramSchedule(book, approved_only);
    return schedule == nullptr ? -1 : static_cast<int>(schedule->departures.size());
  }
  std::vector<std::string> Faults() const { return Store(path_, kReadOnly).Check(); }
};

TEST_F(StoreFile, ReturnsWhatWasMerged) {
  Store store = Open();
  EXPECT_TRUE(Load().schedules.empty());
  EXPECT_TRUE(Faults().empty());
  store.Merge(SampleBook());
  EXPECT_EQ(Canonical(Load()), Canonical(SampleBook()));
  EXPECT_EQ(Faults(), std::vector<std::string>());
  EXPECT_EQ(Sql("PRAGMA integrity_check"), "ok");
  EXPECT_EQ(FilesInFolder(), 1);
}

TEST_F(StoreFile, MergeAddsHitsKeepsEdgesAndChangesStandingOnlyToBan) {
  Book book = RequestBook(10, {1});
  Open().Merge(book);
  Open().SetStanding({ScheduleId{10}}, Standing::kApproved);
  book.schedules[0].precondition.max_length = 500;
  book.edges[1].schedule = ScheduleId{11};
  Open().Merge(book);
  const Book merged = Load();
  ASSERT_EQ(merged.schedules.size(), 1);
  EXPECT_EQ(merged.schedules[0].hits, 2);
  EXPECT_EQ(merged.schedules[0].precondition.max_length, 500);
  EXPECT_EQ(merged.schedules[0].standing, Standing::kApproved);
  EXPECT_EQ(PathIndex(merged.edges).CountPaths(merged.schedules[0]), 1);

  book.schedules[0].standing = Standing::kBanned;
  Open().Merge(book);
  book.schedules[0].standing = Standing::kApproved;
  Open().Import({book});
  EXPECT_EQ(Load().schedules[0].standing, Standing::kBanned);
}

TEST_F(StoreFile, FollowsTheProgramScheduleThatWasChosenLast) {
  Store store = Open();
  store.Merge(ProgramBook(2, 1));
  store.Merge(ProgramBook(0, 1));
  EXPECT_EQ(Chosen(), 2) << "a run by the default rule does not take over";
  store.Merge(ProgramBook(3, 0));
  store.Merge(ProgramBook(2, 1));
  EXPECT_EQ(Chosen(), 3) << "nor does a hit";
  store.Merge(ProgramBook(0, 0));
  EXPECT_EQ(Chosen(), 0);

  Store copy(folder_ + "/copy", kReadWrite);
  copy.Import({Load()});
  EXPECT_EQ(Canonical(copy.Books().at(0).book), Canonical(Load()));

  store.SetStanding({kDefaultProgramSchedule}, Standing::kBanned);
  EXPECT_EQ(Chosen(), 3);
  EXPECT_EQ(Chosen(/*approved_only=*/true), -1);
  store.SetStanding({ProgramBook(2, 0).schedules[0].id}, Standing::kApproved);
  EXPECT_EQ(Chosen(), 2);
}

TEST_F(StoreFile, IgnoresTheBooksOfOtherBuilds) {
  Store store = Open();
  store.Merge(SampleBook());
  const ModuleRecord program = EmptyBook().program;
  EXPECT_EQ(store.Load(program, Everywhere("")).book.schedules.size(), 3) << "absent is not stale";
  EXPECT_NE(store.Load(EmptyBook(2).program, Everywhere("f1")).stale.find("/bin/server"),
            std::string::npos);
  EXPECT_EQ(store.Load({ModuleId{9}, "/bin/other", "b9"}, Everywhere("f1")).stale, "");

  const Store::Loaded upgraded = store.Load(program, Everywhere("f2"));
  EXPECT_TRUE(upgraded.book.schedules.empty());
  EXPECT_NE(upgraded.stale.find("another build of /lib/libfoo.so"), std::string::npos);
  Book without_library = RequestBook(20, {1});
  without_library.modules.clear();
  store.Merge(without_library);
  EXPECT_EQ(store.Load(program, Everywhere("f2")).book.schedules.size(), 1);
}

TEST_F(StoreFile, CollectsReplacedBuildsAndUnreachableEdges) {
  Book current = RequestBook(10, {1});
  current.edges.push_back({NodeId{77}, NodeId{78}, {}});
  Book old = SampleBook();
  old.modules[0].build_id = "f0";
  Open().Import({old});
  Open().Merge(current);
  const Store::Collected collected = Open().CollectGarbage(
      [](const std::string& path) { return path == "/bin/server" ? "b1" : "f1"; });
  EXPECT_EQ(collected.books, 1);
  EXPECT_EQ(collected.edges, 1);
  EXPECT_EQ(Canonical(Load()), Canonical(RequestBook(10, {1})));
  EXPECT_EQ(Sql("SELECT count(*) FROM departures"), "0");
  EXPECT_EQ(Sql("PRAGMA integrity_check"), "ok");
}

TEST_F(StoreFile, BoundsABook) {
  Book book = EmptyBook();
  for (std::uint64_t id = 10; id < 20 + kMaxSchedules; ++id) AddRequest(book, id, {id});
  Open().Merge(book);
  Open().Merge(ProgramBook(1, 0));
  EXPECT_EQ(Load().schedules.size(), kMaxSchedules);
  EXPECT_EQ(Chosen(), 1);
  EXPECT_EQ(Faults(), std::vector<std::string>());

  for (std::uint64_t i = 0; i < kMaxEdges; ++i) book.edges.push_back({NodeId{i + 9}, {}, {}});
  Open().Merge(book);
  EXPECT_EQ(Load().edges.size(), kMaxEdges);
}

TEST_F(StoreFile, DropsTheOldestUnapprovedBook) {
  Store store = Open();
  store.Merge(SampleBook());
  store.SetStanding({ScheduleId{10}}, Standing::kApproved);
  for (std::uint64_t build = 2; build <= kMaxBooks + 1; ++build) store.Merge(EmptyBook(build));
  const auto books = store.Books();
  ASSERT_EQ(books.size(), kMaxBooks);
  EXPECT_EQ(books[0].book.program.id, ModuleId{1});
  EXPECT_EQ(books[1].book.program.id, ModuleId{3});
}

TEST_F(StoreFile, ConcurrentWritersLoseNothing) {
  std::vector<pid_t> writers;
  for (std::uint64_t writer = 0; writer < 4; ++writer) {
    writers.push_back(StartChild([&] {
      for (std::uint64_t i = 0; i < 10; ++i) {
        Open().Merge(RequestBook(10, {writer * 10 + i}));
        EXPECT_GT(Load().schedules.at(0).hits, i);
      }
    }));
  }
  for (const pid_t writer : writers) EXPECT_EQ(WaitFor(writer), 0);
  EXPECT_EQ(Load().schedules.at(0).hits, 40);
  EXPECT_EQ(Load().edges.size(), 80);
}

TEST_F(StoreFile, SurvivesAKillAtAnyMoment) {
  const auto write = [&](const Report& report) {
    Store store = Open();
    for (std::uint64_t hits = Load().edges.size() / 4 + 1;; ++hits) {
      store.Merge(RequestBook(10, {hits + 2, 1, 2}));
      report(hits);
      if (hits % 4 == 0) store.Compact();
    }
  };
  for (int round = 0; round < 50; ++round) {
    const std::uint64_t committed = KillWhileWriting(write, random_() % 4000);
    const std::string left = Content();
    const Book book = Load();
    EXPECT_GE(book.schedules.at(0).hits, committed);
    EXPECT_EQ(book.edges.size(), book.schedules[0].hits * 4);
    ASSERT_EQ(Faults(), std::vector<std::string>());
    EXPECT_TRUE(Content() == left) << "a reader changes nothing";
  }
}

TEST_F(StoreFile, ReadsWithoutWriteAccessAndWritesThroughAnOpenStore) {
  Open().Merge(SampleBook());
  EXPECT_EQ(WaitFor(StartChild([&] {
              Store opened_before = Open();
              LoseWriteAccess();
              EXPECT_TRUE(Refuses([&] { Open(); }, "read-only"));
              opened_before.Merge(RequestBook(20, {9}));
              EXPECT_EQ(Load().schedules.size(), 4);
            })),
            0);
}

TEST_F(StoreFile, AFullDiskLeavesTheFileAsItWas) {
  Open().Merge(SampleBook());
  const std::string before = Content();
  Book big = EmptyBook();
  for (std::uint64_t id = 20; id < 200; ++id) AddRequest(big, id, {id, 1, 2, 3});
  EXPECT_EQ(WaitFor(StartChild([&] {
              Store store = Open();
              LimitFileSize(before.size() + 5000);
              EXPECT_TRUE(Refuses([&] { store.Merge(big); }, "full"));
              EXPECT_TRUE(Refuses([&] { store.Merge(SampleBook()); }, "full"));
              EXPECT_TRUE(Content() == before);
              LimitFileSize(RLIM_INFINITY);
              store.Merge(big);
            })),
            0);
  EXPECT_EQ(Load().schedules.size(), 183);
}

TEST_F(StoreFile, NamesWhatIsWrongWithAFileAndLeavesIt) {
  EXPECT_TRUE(Refuses([&] { Load(); }, "does not exist"));
  EXPECT_TRUE(Refuses([&] { Store(folder_, kReadWrite); }, "is a folder"));
  const auto expect_refusal = [&](const std::string& text) {
    const std::string before = Content();
    EXPECT_TRUE(Refuses([&] { Open().Load(EmptyBook().program, Everywhere("f1")); }, text)) << text;
    EXPECT_TRUE(Content() == before);
  };
  Open().Merge(SampleBook());
  const std::string sound = Content();
  SetContent("notes");
  expect_refusal("is not a samerun store");
  SetContent(sound.substr(0, sound.size() - 1));
  expect_refusal("truncated");
  SetContent(sound.substr(0, 4096) + std::string(sound.size() - 4096, 'x'));
  expect_refusal("damaged");
  for (const auto& [edit, text] : {std::pair{"PRAGMA user_version = 3", "newer format"},
                                   {"PRAGMA application_id = 0", "another kind"},
                                   {"UPDATE edges SET operation = 200", "column 'operation'"},
                                   {"UPDATE schedules SET standing = -1", "column 'standing'"},
                                   {"DROP TABLE sites", "a table is missing"}}) {
    SetContent(sound);
    Sql(edit);
    expect_refusal(text);
  }
}

TEST_F(StoreFile, AVersion1FileOpensWholeAndIsMigratedByItsFirstChange) {
  Book book = SampleBook();
  book.guards = {{{ModuleId{1}, 2}, {ModuleId{1}, 3}}};
  Open().Merge(book);
  const std::string whole = Canonical(Load());
  Sql("DROP TABLE hazards; PRAGMA user_version = 1");
  const std::string old = Content();
  EXPECT_EQ(Canonical(Load()), whole);
  EXPECT_TRUE(Open().Check().empty());
  EXPECT_TRUE(Content() == old);

  Book delta = EmptyBook();
  delta.hazards = {{Hazard::kRace, {{ModuleId{1}, 5}, {ModuleId{1}, 6}}, {"total"}}};
  for (int time = 0; time < 2; ++time) Open().Merge(delta);
  EXPECT_EQ(Content().at(63), 2);  // The last byte of user_version.
  EXPECT_EQ(Canonical(Load()), whole);
  ASSERT_EQ(Load().hazards.size(), 1);
  EXPECT_EQ(EncodeHazard(Load().hazards[0]), EncodeHazard(delta.hazards[0]));
  EXPECT_TRUE(Open().Check().empty());
  Sql("UPDATE hazards SET hazard = x'01000000'");
  EXPECT_FALSE(Open().Check().empty());
}

TEST_F(StoreFile, CheckFindsContradictions) {
  Open().Merge(SampleBook());
  const std::string sound = Content();
  for (const char* edit :
       {"DELETE FROM departures WHERE position = 1", "DELETE FROM schedules WHERE id = 10",
        "UPDATE edges SET to_node = 5 WHERE address = 4", "DELETE FROM books",
        "UPDATE schedules SET min_length = 100"}) {
    SetContent(sound);
    Sql(edit);
    EXPECT_FALSE(Faults().empty()) << edit;
  }
}

TEST_F(StoreFile, DefaultPathsDifferByProgram) {
  setenv("XDG_STATE_HOME", (folder_ + "/state").c_str(), 1);
  const std::string path = DefaultStorePath("/opt/a/my server");
  EXPECT_TRUE(path.starts_with(folder_ + "/state/samerun/my_server-")) << path;
  EXPECT_NE(path, DefaultStorePath("/opt/b/my server"));
  EXPECT_EQ(path, DefaultStorePath("/opt/a/./my server"));
  EXPECT_EQ(std::filesystem::status(DefaultStoreFolder()).permissions(),
            std::filesystem::perms::owner_all);
}

TEST(BookPaths, TheApprovedPartKeepsLoopsAndDropsOtherPaths) {
  Book book = SampleBook();
  book.schedules[1].standing = Standing::kApproved;
  const Book part = ApprovedPart(book);
  ASSERT_EQ(part.schedules.size(), 1);
  EXPECT_EQ(part.edges.size(), 6);
  const auto paths = PathIndex(part.edges).Paths(part.schedules[0], 5);
  ASSERT_EQ(paths.size(), 1);
  std::string text;
  for (const PathStep& at : paths[0])
    text += std::to_string(at.step.site.offset) + (at.repeats ? "*" : "");
  EXPECT_EQ(text, "12*4");
}

TEST(BookCodec, RoundTripsAndRefusesEveryPrefix) {
  const std::string bytes = EncodeBook(SampleBook());
  const Book decoded = DecodeBook(bytes);
  EXPECT_EQ(EncodeBook(decoded), bytes);
  EXPECT_EQ(decoded.schedules.at(0).departures, SampleBook().schedules[0].departures);
  EXPECT_TRUE(Refuses([&] { DecodeBook(bytes + "x"); }, "bytes follow"));
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(Refuses([&] { DecodeBook(bytes.substr(0, size)); }, "ends early")) << size;
  }
}

TEST(BookCodec, AMutatedBookIsRefusedOrInRange) {
  std::mt19937_64 random(1);
  const std::string bytes = EncodeBook(SampleBook());
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    try {
      const Book book = DecodeBook(FlipABit(FlipABit(bytes, random), random));
      for (const Edge& edge : book.edges)
        ASSERT_STRNE(OperationName(edge.step.operation), "unknown");
      for (const Schedule& schedule : book.schedules)
        ASSERT_LE(schedule.standing, Standing::kBanned);
      ASSERT_LE(ReachableEdges(book.edges).size(), book.edges.size());
    } catch (const UserError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(Printable, EscapesControlsAndBrokenUtf8Only) {
  EXPECT_EQ(Printable("caf\xc3\xa9 \xe2\x82\xac"), "caf\xc3\xa9 \xe2\x82\xac");
  EXPECT_EQ(Printable("\x1b[2J\n\x7f"), " [2J  ");
  EXPECT_EQ(Printable("\xc2\x9b\xff\xe2\x82"), "\\xc2\\x9b\\xff\\xe2\\x82");
}

}  // namespace
}  // namespace samerun
