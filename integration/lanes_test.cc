// `samerun run` on several lanes.
#include "integration/harness/families.h"

#include <set>

namespace samerun {
namespace {

class Lanes : public testing::TestWithParam<const char*> {
 protected:
  Outcome RunOn(int lanes, const Argv& guest) const {
    return space_.Run(guest,
                      {"--store", "store", "--stats", "stats", "--lanes", std::to_string(lanes)});
  }
  double Stat(const char* name) const { return Json(space_.Read("stats")).Number(name); }

  std::set<std::string> Outputs(int lanes, int runs) const {
    std::set<std::string> outputs;
    for (int run = 0; run < runs; ++run) {
      const Outcome outcome = RunOn(lanes, guest_);
      EXPECT_TRUE(Succeeded(outcome));
      EXPECT_GT(Stat("long_steps"), 0) << "nothing was computed on another lane";
      outputs.insert(outcome.out);
    }
    return outputs;
  }

  const Workspace space_;
  const Argv guest_ = Guest("parallel", {GetParam()});
};

std::string NameOf(const testing::TestParamInfo<const char*>& info) { return info.param; }

using LanesSynchronized = Lanes;
INSTANTIATE_TEST_SUITE_P(, LanesSynchronized,
                         testing::Values("ordered_by_mutex", "ordered_by_stdio", "ordered_by_write",
                                         "ordered_by_faults", "ordered_by_disk",
                                         "ordered_with_vsyscalls"),
                         NameOf);

TEST_P(LanesSynchronized, GiveOneOutputOnceCostsAreLearned) {
  ASSERT_TRUE(VariesNatively(guest_));
  ASSERT_TRUE(Contains(RunOn(2, guest_).err, "learns"));
  for (const int lanes : {2, 4}) {
    EXPECT_EQ(Outputs(lanes, Runs(5)).size(), 1) << lanes << " lanes";
    EXPECT_EQ(Stat("lanes"), lanes);
  }
}

using LanesRacy = Lanes;
INSTANTIATE_TEST_SUITE_P(, LanesRacy,
                         testing::Values("racy_global", "racy_thousands", "racy_heap",
                                         "racy_append", "racy_check_then_act",
                                         "racy_atomic_tickets", "racy_memcpy", "racy_job_queue"),
                         NameOf);

TEST_P(LanesRacy, VaryUntilTheirRacesAreStored) {
  ASSERT_TRUE(Succeeded(RunOn(2, guest_)));
  std::set<std::string> unordered;
  for (int run = 0; run < 200 && unordered.size() < 2; ++run) unordered.merge(Outputs(4, 1));
  ASSERT_GT(unordered.size(), 1);
  ASSERT_TRUE(Succeeded(space_.Record(guest_, "rec", {"--store", "store"})));
  for (const int lanes : {2, 4}) EXPECT_EQ(Outputs(lanes, Runs(4)).size(), 1) << lanes << " lanes";
}

TEST(LaneCount, ACheckedProgramThatGainsGetsEveryCore) {
  const Workspace space;
  const Argv guest = Guest("parallel", {"ordered_by_mutex"});
  ASSERT_TRUE(Succeeded(space.Record(guest, "rec", {"--store", "store"})));
  ASSERT_TRUE(Succeeded(space.Run(guest, {"--store", "store", "--stats", "stats"})));
  EXPECT_EQ(Json(space.Read("stats")).Number("lanes"), std::stoi(space.RunNatively({"nproc"}).out));
}

TEST(LaneCount, AnUncheckedProgramGetsOneByDefault) {
  const Workspace space;
  const Argv guest = Guest("parallel", {"ordered_by_mutex"});
  ASSERT_TRUE(Succeeded(space.Run(guest, {"--lanes", "2"})));
  ASSERT_TRUE(Succeeded(space.Run(guest, {"--stats", "stats"})));
  EXPECT_EQ(Json(space.Read("stats")).Number("lanes"), 1);
}

}  // namespace
}  // namespace samerun
