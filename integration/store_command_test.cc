// `samerun store`, on stores and recordings that the tests write themselves.
#include "integration/harness/harness.h"

#include <dlfcn.h>

#include "enforce/patch/module.h"
#include "schedstore/book_codec.h"
#include "schedstore/book_paths.h"
#include "schedstore/recording.h"
#include "schedstore/store.h"

namespace samerun {
namespace {

class StoreCommand : public testing::Test {
 protected:
  // Two request schedules for a library whose functions have names, with a site in one of them.
  StoreCommand() {
    Dl_info info = {};
    void* function = dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), "qsort_r");
    dladdr(function, &info);
    const auto module = Module::Open(info.dli_fname);
    book_.program = {module->id(), module->path(), module->build_id()};
    const std::uint64_t offset = static_cast<char*>(function) - static_cast<char*>(info.dli_fbase);
    for (const std::uint64_t id : {0xab10ULL << 48, 0xab20ULL << 48}) {
      const Step step{{module->id(), offset + 1 + book_.schedules.size()}, Operation::kMutexLock};
      const NodeId node = ChildOf(NodeId::kRequestRoot, KeyOf(step));
      book_.edges.push_back({NodeId::kRequestRoot, node, step});
      book_.edges.push_back({node, ChildOf(node, KeyOf({})), {}, ScheduleId{id}});
      book_.schedules.push_back(
          {ScheduleId{id}, ScheduleKind::kRequest, {}, 7, {3, 1, 5, 9}, {}, {}});
    }
    Write("s.db", book_);
  }

  void Write(const std::string& name, const Book& book) const {
    Store(here_.Path(name), Store::Access::kReadWrite).Merge(book);
  }
  Outcome On(const std::string& store, const Argv& arguments) const {
    return here_.Samerun(Argv{"store"} + arguments + Argv{"--store", store});
  }
  Json List(const std::string& store) const { return Json(On(store, {"list", "--json"}).out); }

  // Returns the name of the recording's one schedule.
  std::string WriteRecording(const std::string& name, const std::vector<Departure>& order) const {
    Book book = book_;
    book.schedules = {{ProgramScheduleId(order), ScheduleKind::kProgram, {}, 1, {}, order, {}}};
    book.edges.clear();
    RecordingWriter writer(here_.Path(name), /*overwrite=*/false);
    writer.Set("book.learned", EncodeBook(book));
    writer.Finish();
    return ScheduleName(book.schedules[0].id);
  }

  Workspace here_;
  Book book_;
};

TEST_F(StoreCommand, ShowNamesSitesAsFunctions) {
  const Outcome outcome = On("s.db", {"show", "ab1"});
  ASSERT_TRUE(Succeeded(outcome));
  EXPECT_TRUE(Contains(outcome.out, "5 to 9 bytes, digest 0001 of bytes [0,1]"));
  EXPECT_TRUE(Contains(outcome.out, "qsort_r"));
  const Json json(On("s.db", {"show", "ab1", "--json"}).out);
  EXPECT_EQ(json.Size("schedules"), 1);
  EXPECT_EQ(json.String("/schedules/0/paths/0/0/operation"), "mutex lock");
  EXPECT_TRUE(Refused(On("s.db", {"show", "ab"}), 125, "several"));
  EXPECT_TRUE(Refused(On("s.db", {"ban", "c"}), 125, "no schedules"));
}

TEST_F(StoreCommand, ShipsOnlyWhatWasApproved) {
  const Argv ship = {"export", "-o", "ship.db", "--approved-only"};
  EXPECT_TRUE(Refused(On("s.db", ship), 125, "no approved"));
  ASSERT_TRUE(Succeeded(On("s.db", {"ban", "ab1"})));
  ASSERT_TRUE(Succeeded(On("s.db", {"approve", "--all"})));
  ASSERT_TRUE(Succeeded(On("s.db", ship)));
  EXPECT_TRUE(Refused(On("s.db", ship), 125, "--force"));
  const Json shipped = List("ship.db");
  EXPECT_EQ(shipped.Size("schedules"), 1);
  EXPECT_EQ(shipped.String("/schedules/0/id"), "ab20000000000000");
  EXPECT_EQ(shipped.Number("/books/0/edges"), 2);
  EXPECT_TRUE(Succeeded(On("ship.db", {"check"})));

  Write("other.db", book_);
  ASSERT_TRUE(Succeeded(On("other.db", {"merge", "ship.db", "s.db"})));
  const Json merged = List("other.db");
  EXPECT_EQ(merged.Number("/schedules/0/hits"), 21);
  EXPECT_EQ(merged.String("/schedules/0/standing"), "approved");
  EXPECT_EQ(merged.String("/schedules/1/standing"), "banned");
}

TEST_F(StoreCommand, CountsNothingTwice) {
  EXPECT_TRUE(Contains(On("s.db", {"approve", "ab1", "ab10"}).out, "approved 1 schedule"));
  EXPECT_TRUE(Refused(On("s.db", {"merge", "./s.db"}), 125, "twice"));
}

TEST_F(StoreCommand, TheRecordingLearnedLastIsFollowed) {
  WriteRecording("a.rec", {{ThreadId{1}, ThreadId{2}, 4, 5, false}});
  const std::string last = WriteRecording("b.rec", {});
  for (const char* recording : {"a.rec", "b.rec"}) {
    ASSERT_TRUE(Succeeded(here_.Samerun({"store", "learn", recording})));
  }
  EXPECT_TRUE(Contains(here_.Samerun({"store", "show"}).out,
                       "thread 2 runs when thread 1 has taken step 4"));
  const Json json(
      here_.Samerun({"store", "--program", book_.program.path, "show", last, "--json"}).out);
  EXPECT_TRUE(json.Bool("/schedules/0/followed"));

  RecordingWriter(here_.Path("bare.rec"), /*overwrite=*/false).Finish();
  EXPECT_TRUE(Refused(On("s.db", {"learn", "bare.rec"}), 125, "no schedules"));
}

TEST_F(StoreCommand, GcDropsReplacedBuildsOnly) {
  Book other = book_;
  other.program.id = ModuleId{1};
  other.program.build_id = "01";
  Write("s.db", other);
  other.program = {ModuleId{2}, "/absent/\x1b[2J\xff", "02"};
  Write("s.db", other);
  EXPECT_TRUE(Contains(On("s.db", {"gc"}).out, "dropped 1 stale build"));
  EXPECT_EQ(List("s.db").Size("books"), 2);
  EXPECT_TRUE(Contains(On("s.db", {"show"}).out, "/absent/ [2J\\xff"));
}

TEST_F(StoreCommand, BadFilesAreNamedAndLeftAlone) {
  const std::string half = here_.Read("s.db").substr(0, 10000);
  here_.Write("half.db", half);
  EXPECT_TRUE(Exited(On("half.db", {"check"}), 1));
  for (const Argv& command : {Argv{"list"}, Argv{"gc"}, Argv{"approve", "--all"}}) {
    EXPECT_TRUE(Refused(On("half.db", command), 125, "truncated"));
    EXPECT_TRUE(Refused(On("absent.db", command), 125, "does not exist"));
  }
  EXPECT_TRUE(Refused(On("absent.db", {"check"}), 125, "does not exist"));
  EXPECT_TRUE(Refused(here_.Samerun({"store", "ban", "--all"}), 125, "--store"));
  EXPECT_EQ(here_.Read("half.db"), half);
  EXPECT_FALSE(here_.Exists("absent.db"));
}

}  // namespace
}  // namespace samerun
