// The trie of all known paths. It only grows, so another process can copy it while it is in use.
// All-zero memory is an empty trie.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "schedstore/format/schedule.h"

namespace samerun {

class PathTrie {
 public:
  struct alignas(64) Entry {
    NodeId name;         // ChildOf(edge.from, KeyOf(edge.step)).
    std::uint64_t born;  // The window in which it was learned; 0 if it came from the store.
    Edge edge;
    std::uint32_t successor;  // The index of the entry that was last taken after this one.
    mutable std::uint32_t schedule_index;  // Where the matcher last found `edge.schedule`.
  };

  // Find() for a walk, which mostly goes as it did the last time. That guess is fetched into the
  // cache while the guest computes. `last` is the index of the entry that the walk took before.
  const Entry* Walk(std::uint32_t& last, NodeId from, std::uint64_t step_key) {
    const NodeId name = ChildOf(from, step_key);
    std::uint32_t& guess = entries_[last].successor;
    if (entries_[guess].name != name) {
      const std::uint32_t slot = slots_[SlotOf(name)];
      if (slot == 0) return nullptr;
      guess = slot - 1;
    }
    last = guess;
    __builtin_prefetch(&entries_[entries_[last].successor]);
    return &entries_[last];
  }

  const Entry* Find(NodeId from, std::uint64_t step_key) const {
    return Named(ChildOf(from, step_key));
  }

  // Adds the edge that leaves `from` by `step`. A step that already led to an ancestor goes back
  // there, so a loop is the same path however often it repeats. Null if the trie is full.
  const Entry* Learn(NodeId from, const Step& step, std::uint64_t window,
                     ScheduleId schedule = ScheduleId::kNone) {
    NodeId to = ChildOf(from, KeyOf(step));
    const Entry* ancestor = Named(from);
    // The bound only matters for a damaged store, whose edges might form a cycle.
    for (std::uint32_t left = size(); ancestor != nullptr && left > 0; --left) {
      if (ancestor->edge.step == step) {
        to = ancestor->name;
        break;
      }
      ancestor = Named(ancestor->edge.from);
    }
    return Add({from, to, step, schedule}, window);
  }

  const Entry* Add(const Edge& edge, std::uint64_t born) {
    const NodeId name = ChildOf(edge.from, KeyOf(edge.step));
    std::uint32_t& slot = slots_[SlotOf(name)];
    if (slot == 0) {
      const std::uint32_t count = size();
      if (count == kMaxEdges) return nullptr;
      entries_[count] = {name, born, edge, 0, 0};
      slot = count + 1;
      size_.store(count + 1, std::memory_order_release);
    }
    return &entries_[slot - 1];
  }

  // Entries are in the order they were added.
  std::uint32_t size() const { return size_.load(std::memory_order_acquire); }
  const Entry& operator[](std::uint32_t index) const { return entries_[index % kMaxEdges]; }

 private:
  static constexpr std::uint32_t kSlots = 2 * kMaxEdges;

  std::uint32_t SlotOf(NodeId name) const {
    std::uint32_t slot = static_cast<std::uint64_t>(name) % kSlots;
    while (slots_[slot] != 0 && entries_[slots_[slot] - 1].name != name) slot = (slot + 1) % kSlots;
    return slot;
  }

  const Entry* Named(NodeId name) const {
    const std::uint32_t slot = slots_[SlotOf(name)];
    return slot == 0 ? nullptr : &entries_[slot - 1];
  }

  std::atomic<std::uint32_t> size_;
  std::array<std::uint32_t, kSlots> slots_;
  std::array<Entry, kMaxEdges> entries_;
};

}  // namespace samerun
