// The policies, on a model of a program: threads whose steps all touch one cell.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "enforce/search/searcher.h"

namespace samerun {
namespace {

template <typename T>
std::shared_ptr<T> Zeroed() {
  void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return {static_cast<T*>(memory), [](T* value) { munmap(value, sizeof(T)); }};
}

// Each step appends its thread's letter to the order, which is all that the program computes.
class Model {
 public:
  using Fails = std::function<bool(const std::string& order)>;

  Model(std::vector<std::uint64_t> lengths, Strategy strategy, Fails fails = nullptr)
      : lengths_(std::move(lengths)), fails_(std::move(fails)) {
    Task& task = searcher->task;
    task.kind = Task::kSearch;
    task.strategy = strategy;
    task.quota = task.step_limit = UINT64_MAX;
    frontier->Start({UINT32_MAX, 0, 1});
  }

  // The orders of the runs that were completed.
  std::vector<std::string> Search(std::uint64_t quota = UINT64_MAX) {
    searcher->task.quota = quota;
    searcher->done = false;
    std::vector<std::string> orders;
    while (searcher->BeginRun(*frontier, 0) == Searcher::Begun::kRun) {
      std::string order;
      std::vector<Departure> departures;
      const bool whole = Run(order, departures);
      const int status = whole && fails_ && fails_(order) ? 1 : 0;
      searcher->EndRun({whole ? Ending::kExit : Ending::kAbandoned, status}, departures, *frontier);
      if (whole) orders.push_back(order);
    }
    return orders;
  }

  std::shared_ptr<Searcher> searcher = Zeroed<Searcher>();
  std::shared_ptr<Frontier> frontier = Zeroed<Frontier>();
  bool prunes = false;  // As if the steps commuted, so that the counts of steps were the state.
  std::function<std::uint64_t(const std::string& order)> word = [](const auto&) { return 0; };

 private:
  bool Run(std::string& order, std::vector<Departure>& departures) {
    std::vector<Candidate> queue;
    for (std::uint32_t id = 1; id <= lengths_.size(); ++id) {
      queue.push_back({ThreadId{id}, Operation::kSleep, false, 0, 0, 0, false});
    }
    std::uint64_t state = 0;
    for (;;) {
      Candidate from = queue.front();
      const auto index = static_cast<std::uint32_t>(from.id) - 1;
      const std::uint64_t before = word(order);
      if (from.steps != 0) order += static_cast<char>('a' + index);
      searcher->guide.NoteWord(before, word(order));
      state += Mix(index, from.steps);
      const bool ends = from.steps == lengths_[index];
      from = {from.id,
              ends ? Operation::kExit : Operation::kAccess,
              false,
              from.steps + 1,
              Mix(0, from.steps),
              ends ? 0U : 8U,
              false};
      queue.front() = from;
      if (ends) queue.erase(queue.begin());
      if (queue.empty()) return true;
      const Decision decision{ends ? Moment::kBlock : Moment::kStep, from, queue};
      const std::uint32_t choice =
          searcher->Choose(decision, false, prunes ? Mix(state, ends ? 99 : index) : 0, *frontier);
      if (choice == Searcher::kAbandon) return false;
      if (choice != 0)
        departures.push_back({from.id, queue[choice].id, from.steps, from.key, ends});
      std::rotate(queue.begin(), queue.begin() + choice, queue.begin() + choice + 1);
    }
  }

  std::vector<std::uint64_t> lengths_;
  Fails fails_;
};

std::set<std::string> Distinct(const std::vector<std::string>& orders) {
  return {orders.begin(), orders.end()};
}

constexpr std::array kSampling{Strategy::kPortfolio, Strategy::kWalk,  Strategy::kPct,
                               Strategy::kUniform,   Strategy::kTiles, Strategy::kSites};

TEST(Sampler, EveryStrategyReachesEveryOrderOfASmallProgramAndRepeats) {
  for (const Strategy strategy : kSampling) {
    const std::vector<std::string> orders = Model({2, 2}, strategy).Search(2000);
    EXPECT_EQ(Distinct(orders).size(), 6) << static_cast<int>(strategy);
    EXPECT_EQ(orders, Model({2, 2}, strategy).Search(2000));
    Model reseeded({2, 2}, strategy);
    reseeded.searcher->task.seed = 1;
    EXPECT_NE(orders, reseeded.Search(2000));
  }
}

TEST(Sampler, UniformPutsALoneStepAnywhereAmongManyEquallyOften) {
  std::map<std::size_t, int> places;
  for (const std::string& order : Model({9, 1}, Strategy::kUniform).Search(10000)) {
    ++places[order.find('b')];
  }
  ASSERT_EQ(places.size(), 10);
  // The runs that serve as models are walks, which put it first half of the time.
  for (const auto& [place, count] : places) EXPECT_NEAR(count, 1000, 300) << place;
}

// Of 2.7 million orders, one fails. A word holds how much of that order a run has matched.
TEST(Guide, LeadsThePortfolioToAnOrderThatSamplingMisses) {
  static const std::string kRare = "abbabaaababbbaabbababaab";
  const auto is_rare = [](const std::string& order) { return order == kRare; };
  for (const Strategy strategy : {Strategy::kPortfolio, Strategy::kUniform}) {
    Model model({12, 12}, strategy, is_rare);
    model.word = [](const std::string& order) {
      return kRare.starts_with(order) ? order.size() : 0;
    };
    model.Search(10000);
    EXPECT_EQ(model.searcher->found, strategy == Strategy::kPortfolio);
  }
}

TEST(Exhaustive, RunsEveryOrder) {
  Model model({2, 2, 2}, Strategy::kExhaustive);
  EXPECT_EQ(Distinct(model.Search()).size(), 90);
  EXPECT_TRUE(model.frontier->exhausted());
}

TEST(Exhaustive, PruningBySharedStatesRunsFarFewer) {
  Model model({6, 6, 6}, Strategy::kExhaustive);  // It has 17 million orders.
  model.prunes = true;
  model.Search();
  EXPECT_TRUE(model.frontier->exhausted());
  EXPECT_LT(model.searcher->runs, 5000);
}

TEST(Exhaustive, ABoundIsNoExhaustion) {
  Model model({2, 2}, Strategy::kExhaustive);
  model.frontier->Start({0, 0, 1});
  EXPECT_EQ(model.Search(), std::vector<std::string>{"aabb"});
  EXPECT_FALSE(model.frontier->exhausted());
  EXPECT_EQ(model.frontier->level(), 1);
}

TEST(Exhaustive, ShardsShareOnlyTheSchedulesWithoutPreemption) {
  Model whole({2, 2, 2}, Strategy::kExhaustive);
  Model unpreempted({2, 2, 2}, Strategy::kExhaustive);
  unpreempted.frontier->Start({0, 0, 1});
  const std::size_t expected = whole.Search().size() + 2 * unpreempted.Search().size();
  std::vector<std::string> orders;
  for (std::uint32_t shard = 0; shard < 3; ++shard) {
    Model model({2, 2, 2}, Strategy::kExhaustive);
    model.frontier->Start({UINT32_MAX, shard, 3});
    std::ranges::copy(model.Search(), std::back_inserter(orders));
  }
  EXPECT_EQ(orders.size(), expected);
  EXPECT_EQ(Distinct(orders).size(), 90);
}

bool Alternates(const std::string& order) { return order.find("abab") != std::string::npos; }

TEST(Shrinking, KeepsTheFailureAndMostlyComesWithinOnePreemptionOfTheFewest) {
  Model exhaustive({4, 4, 4}, Strategy::kExhaustive, Alternates);
  exhaustive.Search();
  ASSERT_TRUE(exhaustive.searcher->found);
  EXPECT_EQ(exhaustive.searcher->kept.preemptions, 2);
  int close = 0;
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    Model model({4, 4, 4}, Strategy::kWalk, Alternates);
    model.searcher->task.seed = seed;
    const std::string failing = model.Search().back();
    model.searcher->task.kind = Task::kFollow;
    ASSERT_EQ(model.Search(1), std::vector{failing}) << "a script repeats its run";
    model.searcher->task.kind = Task::kShrink;
    model.searcher->task.step_limit = 1000;
    model.Search(1000);
    if (model.searcher->kept.preemptions <= 3) ++close;
    model.searcher->task.kind = Task::kFollow;
    EXPECT_TRUE(Alternates(model.Search(1).at(0)));
  }
  EXPECT_GE(close, 8);
}

}  // namespace
}  // namespace samerun
