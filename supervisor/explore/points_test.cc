#include "supervisor/explore/points.h"

#include <gtest/gtest.h>

namespace samerun {
namespace {

using enum Operation;

constexpr std::uint64_t kCell = 800, kReader = 1, kWriter = 2;

// Whether the read must be a point, if two threads each take a lock and then use the cell.
bool ReadIsUnguarded(Operation reader_takes, Operation writer_takes, std::uint64_t writers_lock) {
  const std::vector<SurveyedStep> steps{{},
                                        {ThreadId{1}, kAccess, true, kWriter, kCell},
                                        {ThreadId{2}, reader_takes, false, 0, 16},
                                        {ThreadId{2}, kAccess, false, kReader, kCell},
                                        {ThreadId{3}, writer_takes, false, 0, writers_lock},
                                        {ThreadId{3}, kAccess, false, kWriter, kCell}};
  return JudgeSurvey(steps, {kWriter}).at(kReader).unguarded;
}

TEST(Survey, OnlyOneLockHeldAtEveryAccessGuardsALocation) {
  EXPECT_FALSE(ReadIsUnguarded(kMutexLock, kMutexLock, 16));
  EXPECT_FALSE(ReadIsUnguarded(kReadLock, kWriteLock, 16));
  EXPECT_TRUE(ReadIsUnguarded(kMutexLock, kMutexLock, 24));
  EXPECT_TRUE(ReadIsUnguarded(kReadLock, kReadLock, 16));
  EXPECT_TRUE(ReadIsUnguarded(kMutexLock, kMutexTryLock, 16));
}

TEST(OrderSketch, CountsDistinctOrdersToWithinFivePercent) {
  for (const std::uint64_t count : {1, 100, 10'000, 300'000}) {
    OrderSketch sketch{};
    for (std::uint64_t i = 0; i < 2 * count; ++i) NoteOrder(sketch, Mix(Mix(0, i / 2), 0));
    EXPECT_NEAR(EstimateDistinct(sketch), count, count * 0.05);
  }
}

}  // namespace
}  // namespace samerun
