// The agent's pure parts, tested without a process.
#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <set>

#include "enforce/lanes/step_costs.h"
#include "enforce/shared/containers.h"
#include "enforce/shared/journal_format.h"
#include "enforce/stored_order.h"

namespace samerun {
namespace {

struct Timer {
  std::uint32_t heap_place;
  unsigned due;
};
bool Before(const Timer& a, const Timer& b) { return a.due < b.due; }

TEST(Heap, AgreesWithASortedSet) {
  std::mt19937 random(1);
  std::array<Timer, 64> timers{};
  Heap<Timer, 64> heap{};
  std::multiset<unsigned> model;
  for (int round = 0; round < 20000; ++round) {
    Timer& timer = timers[random() % timers.size()];
    if (timer.heap_place == 0) {
      model.insert(timer.due = random() % 100);
      heap.Push(timer);
    } else {
      model.erase(model.find(timer.due));
      heap.Remove(timer);
    }
    if (round % 1000 == 0) {
      model.clear();
      heap.Rekey([&](Timer& each) { model.insert(each.due = random() % 100); });
    }
    ASSERT_EQ(heap.top() == nullptr, model.empty());
    ASSERT_TRUE(model.empty() || heap.top()->due == *model.begin());
  }
}

TEST(JournaledClock, AlwaysAdvancesAndStaysNearTheRealOne) {
  std::mt19937 random(2);
  JournaledClock recording{};
  JournaledClock replay{};
  std::int64_t real = 1'000'000'000;
  std::int64_t last = 0;
  for (int i = 0; i < 100000; ++i) {
    real += 20 + static_cast<std::int64_t>(random() % (1U << random() % 22));
    const std::int64_t stored = recording.Encode(real);
    const std::int64_t shown = recording.Advance(stored);
    ASSERT_EQ(replay.Advance(stored), shown);
    ASSERT_GT(shown, last);
    ASSERT_LE(shown, real);
    ASSERT_LT(real - shown, JournaledClock::kQuantum);
    last = shown;
  }
}

TEST(StoredOrder, DepartsOnlyAtItsStep) {
  const auto order = std::make_unique<StoredOrder>();
  order->Add({ThreadId{1}, ThreadId{3}, 2, 77, 0});
  EXPECT_EQ(order->Next(ThreadId{2}, 2, 77, 0), ThreadId::kNone);
  EXPECT_EQ(order->Next(ThreadId{1}, 1, 55, 0), ThreadId::kNone);
  EXPECT_EQ(order->Next(ThreadId{1}, 2, 77, 0), ThreadId{3});
  EXPECT_TRUE(order->completed());
}

TEST(StoredOrder, IsAbandonedWhenTheStepIsAnother) {
  const auto order = std::make_unique<StoredOrder>();
  order->Add({ThreadId{1}, ThreadId{3}, 2, 77, 0});
  EXPECT_EQ(order->Next(ThreadId{1}, 2, 78, 0), ThreadId::kNone);
  EXPECT_FALSE(order->active());
  EXPECT_FALSE(order->completed());
}

TEST(StepCosts, TellsTheCallersOfOneSiteApart) {
  const auto called_by = [](std::uint64_t caller) {
    StepHistory history{};
    history.Push(Mix(0, 9), Mix(caller, 9));
    return history.keys();
  };
  const auto costs = std::make_unique<StepCosts>();
  costs->Observe(called_by(1), 900'000, {});
  costs->Observe(called_by(2), 1'000, {});
  EXPECT_EQ(costs->Predict(called_by(1)), 900'000);
  EXPECT_EQ(costs->Predict(called_by(2)), 1'000);
}

TEST(StepCosts, TellsStepsApartByTheSitesBeforeThem) {
  const auto after = [](std::initializer_list<std::uint64_t> sites) {
    StepHistory history{};
    for (const std::uint64_t site : sites) history.Push(Mix(0, site), Mix(1, site));
    return history.keys();
  };
  const auto costs = std::make_unique<StepCosts>();
  costs->Observe(after({1, 9}), 900'000, {});
  costs->Observe(after({2, 9}), 100'000, {});
  EXPECT_EQ(costs->Predict(after({1, 9})), 900'000);
  EXPECT_EQ(costs->Predict(after({2, 9})), 100'000);
  EXPECT_EQ(costs->Predict(after({3, 9})), 500'000) << "an unknown history falls back to the site";
  EXPECT_EQ(costs->Predict(after({9, 1})), 0);
}

}  // namespace
}  // namespace samerun
