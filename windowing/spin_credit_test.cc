#include "windowing/spin_credit.h"

#include <gtest/gtest.h>

#include <random>

namespace samerun {
namespace {

constexpr int kWaits = 100'000;

// The share of all waiting time that goes into spinning, if input comes after `next_gap()`. A spin
// that gives the core away gets it back after `delay`.
template <typename Gap>
double ShareOfSpinning(Gap next_gap, std::int64_t delay = 0) {
  SpinCredit credit{};
  std::int64_t spinning = 0;
  std::int64_t sleeping = 0;
  for (int i = 0; i < kWaits; ++i) {
    const auto gap = static_cast<std::int64_t>(next_gap());
    const std::int64_t spin =
        credit.ShouldSpin() ? std::max(std::min(gap, SpinCredit::kLongestSpin), delay) : 0;
    spin != 0 ? credit.NoteSpin(spin, gap <= spin) : credit.NoteSleep(gap);
    spinning += spin;
    sleeping += std::max<std::int64_t>(gap - spin, 0);
  }
  return static_cast<double>(spinning) / static_cast<double>(spinning + sleeping);
}

TEST(SpinCredit, SpinsForAClientThatAnswersAtOnce) {
  EXPECT_GT(ShareOfSpinning([] { return 30'000; }), 0.99);
}

TEST(SpinCredit, HardlySpinsUnderLightRandomLoad) {
  std::mt19937 random(1);
  for (const double mean : {1e5, 1e6, 1e8}) {
    std::exponential_distribution gaps(1 / mean);
    EXPECT_LT(ShareOfSpinning([&] { return 1 + gaps(random); }), 0.02) << mean;
  }
}

TEST(SpinCredit, HardlySpinsIfThatLosesTheCore) {
  EXPECT_LT(ShareOfSpinning([] { return 30'000; }, 3'000'000), 0.05);
}

}  // namespace
}  // namespace samerun
