#include "racemem/inference/lock_graph.h"

#include <gtest/gtest.h>

#include <random>

namespace samerun {
namespace {

Nesting Nest(std::uint64_t held, std::uint64_t wanted, std::uint32_t thread) {
  return {{held, {ModuleId{1}, held}}, {wanted, {ModuleId{2}, wanted}}, ThreadId{thread}, {held}};
}

std::vector<LockGraph::Cycle> CyclesOnAdding(LockGraph& graph, const Nesting& nesting) {
  return graph.CyclesFrom(*graph.Add(nesting), [](const Nesting&) { return true; });
}

TEST(LockGraph, LocksTakenInOneOrderHaveNoCycleUntilOneThreadInvertsIt) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    LockGraph graph;
    Nesting last;
    for (int i = 0; i < 12; ++i) {
      const std::uint64_t held = random() % 6;
      last = Nest(held, held + 1 + random() % 3, 1 + random() % 4);
      ASSERT_TRUE(CyclesOnAdding(graph, last).empty());
    }
    auto cycles = CyclesOnAdding(graph, Nest(last.wanted.id, last.held.id, 9));
    ASSERT_FALSE(cycles.empty());
    for (LockGraph::Cycle& cycle : cycles) {
      LockGraph::Cycle rotated(cycle.begin() + 1, cycle.end());
      rotated.push_back(cycle.front());
      EXPECT_EQ(Normalize(cycle), Normalize(rotated));
      for (std::size_t i = 0; i < cycle.size(); ++i) {
        EXPECT_EQ(cycle[i]->wanted.id, cycle[(i + 1) % cycle.size()]->held.id);
      }
    }
  }
}

TEST(LockGraph, ReadersAndASingleThreadDoNotDeadlock) {
  LockGraph graph;
  Nesting reader = Nest(1, 2, 1);
  reader.held.for_reading = true;
  graph.Add(reader);
  EXPECT_TRUE(CyclesOnAdding(graph, Nest(2, 1, 1)).empty());
  reader = Nest(2, 1, 2);
  reader.wanted.for_reading = true;
  EXPECT_TRUE(CyclesOnAdding(graph, reader).empty());
  EXPECT_EQ(CyclesOnAdding(graph, Nest(2, 1, 3)).size(), 1);
}

}  // namespace
}  // namespace samerun
