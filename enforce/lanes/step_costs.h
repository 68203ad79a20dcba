// How long steps take. A step is known by the last 8 sites that its thread has passed, each with
// its callers; failing that by the last one with its callers, or by the last one alone.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "schedstore/format/schedule.h"

namespace samerun {

// Handing a step to another lane and taking it back costs about a third of this.
inline constexpr std::uint64_t kLongStep = 50'000;

class StepHistory {
 public:
  using Keys = std::array<std::uint64_t, 3>;  // From the shortest history to the longest.

  constexpr void Push(std::uint64_t site_key, std::uint64_t callers) {
    site_ = site_key;
    callers_ = callers;
    eight_ = eight_ << 8 ^ callers;
  }
  constexpr Keys keys() const {
    return {Mix(1, site_) | 1, Mix(2, callers_) | 1, Mix(8, eight_) | 1};
  }

 private:
  std::uint64_t site_;
  std::uint64_t callers_;
  std::uint64_t eight_;
};

// All-zero memory is an empty table.
class StepCosts {
 public:
  struct Entry {
    std::uint64_t key;  // 0 in a free slot.
    std::uint64_t total;
    std::uint64_t count;
    bool was_long;  // At least once.
    Site exit;      // Where its thread can leave the turn, if that takes a site of its own.

    std::uint64_t mean() const { return count == 0 ? 0 : total / count; }
  };

  void Load(const StepCost& cost) {
    if (Entry* entry = Claim(cost.key, kMaxStepCosts))
      *entry = {cost.key, cost.nanoseconds, 1, true, {}};
  }

  // Nanoseconds; 0 for an unknown step.
  std::uint64_t Predict(const StepHistory::Keys& keys) const {
    std::uint64_t cost = 0;
    for (const std::uint64_t key : keys) {
      const Entry& entry = entries_[SlotOf(key)];
      if (entry.key == 0) break;
      cost = entry.mean();
    }
    return cost;
  }

  // Longer histories are kept only behind a site that has begun a long step.
  void Observe(const StepHistory::Keys& keys, std::uint64_t nanoseconds, const Site& exit) {
    bool was_long = nanoseconds >= kLongStep;
    for (const std::uint64_t key : keys) {
      // The longest histories are the most numerous, and must leave room for the others.
      Entry* entry = Claim(key, key == keys.back() ? kMaxStepCosts / 2 : kMaxStepCosts);
      if (entry == nullptr) return;
      was_long = was_long || entry->was_long;
      *entry = {key, entry->total + nanoseconds, entry->count + 1, was_long, exit};
      if (!was_long) return;
    }
  }

  // With free slots among them.
  std::span<const Entry> entries() const { return entries_; }

 private:
  static constexpr std::uint32_t kSlots = 2 * kMaxStepCosts;

  std::uint32_t SlotOf(std::uint64_t key) const {
    std::uint32_t slot = (key >> 1) % kSlots;
    while (entries_[slot].key != 0 && entries_[slot].key != key) slot = (slot + 1) % kSlots;
    return slot;
  }

  Entry* Claim(std::uint64_t key, std::uint32_t limit) {
    Entry& entry = entries_[SlotOf(key)];
    if (entry.key == 0 && size_ >= limit) return nullptr;
    size_ += entry.key == 0 ? 1 : 0;
    return &entry;
  }

  std::uint32_t size_;
  std::array<Entry, kSlots> entries_;
};

}  // namespace samerun
