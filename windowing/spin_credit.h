// Decides whether a lane with nothing to do should spin for input before it sleeps. Waking a
// sleeping core costs as much as a small request, but spinning in vain wastes CPU time, and on a
// busy machine it can lose the core. So spinning has to pay for itself. Times are in nanoseconds.
// All-zero memory is a lane that has not waited yet.
#pragma once

#include <algorithm>
#include <cstdint>

namespace samerun {

class SpinCredit {
 public:
  static constexpr std::int64_t kLongestSpin = 80'000;

  constexpr bool ShouldSpin() const { return credit_ > 0; }

  // Whatever ends a spin late is a loss, since a sleeper would have been woken.
  constexpr void NoteSpin(std::int64_t time, bool found_input) {
    Add(found_input && time <= 2 * kLongestSpin ? kSavedBySpin : -time);
  }

  // A wait that a spin would have covered brings the next try closer.
  constexpr void NoteSleep(std::int64_t time) {
    if (time <= kLongestSpin) Add(kSavedBySpin / 10);
  }

 private:
  static constexpr std::int64_t kSavedBySpin = 10'000;
  static constexpr std::int64_t kMostCredit = 1'000'000;
  static constexpr std::int64_t kMostDebt = 10'000'000;

  constexpr void Add(std::int64_t amount) {
    credit_ = std::clamp(credit_ + amount, -kMostDebt, kMostCredit);
  }

  std::int64_t credit_;
};

}  // namespace samerun
