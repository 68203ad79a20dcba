#include "enforce/search/frontier.h"

#include <utility>

namespace samerun {

class Frontier::Lock {
 public:
  explicit Lock(std::atomic<bool>& locked) : locked_(locked) {
    while (locked_.exchange(true, std::memory_order_acquire)) {
    }
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& locked_;
};

Frontier::Taken Frontier::Take(std::uint32_t worker, std::uint32_t& node) {
  const Lock lock(locked_);
  if (ended_) return Taken::kNothingLeft;
  // Shards agree on the numbers of the first preemptions only if one worker finds them all.
  if (level_ == 0 && limits_.shards > 1 && worker != 0) return Taken::kWait;
  node = 0;
  if (std::exchange(started_, true)) {
    if (current_.first == 0) {
      if (busy_ != 0) return Taken::kWait;
      ended_ = next_.first == 0;
      if (ended_) return Taken::kNothingLeft;
      current_ = std::exchange(next_, {});
      ++level_;
    }
    node = std::exchange(current_.first, nodes_[current_.first].next);
  }
  ++busy_;
  return Taken::kNode;
}

void Frontier::Add(const Node& node, bool preempts) {
  const Lock lock(locked_);
  if (preempts && level_ >= limits_.bound) {
    bounded_ = true;
    return;
  }
  if (preempts && level_ == 0 && first_preemptions_++ % limits_.shards != limits_.shard) return;
  if (node_count_ + 1 == kMaxNodes) return NoteGap();
  nodes_[++node_count_] = node;
  Queue& queue = preempts ? next_ : current_;
  (queue.first == 0 ? queue.first : nodes_[queue.last].next) = node_count_;
  queue.last = node_count_;
}

bool Frontier::Visit(std::uint64_t state) {
  state |= 1;
  for (std::uint64_t slot = state >> 32;; ++slot) {
    std::atomic<std::uint64_t>& entry = states_[slot % states_.size()];
    std::uint64_t found = entry.load(std::memory_order_relaxed);
    if (found == 0 && state_count_ >= kMaxStates) return true;
    if (found == 0 && entry.compare_exchange_strong(found, state)) {
      ++state_count_;
      return true;
    }
    if (found == state) return false;
  }
}

}  // namespace samerun
