// What an exhaustive search has seen and has yet to try, shared by all of its workers. Schedules
// come out in order of their number of preemptions.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "enforce/search/decision.h"

namespace samerun {

class Frontier {
 public:
  // A schedule: its parent's choices, then `thread` at decision number `decision`, and the default
  // rule everywhere else. Node 0 is the default schedule.
  struct Node {
    std::uint32_t parent;
    std::uint32_t decision;
    ThreadId thread;
    std::uint32_t next;  // In its queue.
  };
  static constexpr std::uint32_t kMaxNodes = 1 << 24;
  static constexpr std::uint32_t kMaxStates = 1 << 23;

  struct Limits {
    std::uint32_t bound;   // Schedules with more preemptions are left out.
    std::uint32_t shard;   // Of the schedules with one preemption, takes those with this number,
    std::uint32_t shards;  // modulo this, and all that follow from them.
  };
  void Start(const Limits& limits) { limits_ = limits; }

  enum class Taken : std::uint8_t { kNode, kWait, kNothingLeft };
  // Each kNode must be followed by Finish().
  Taken Take(std::uint32_t worker, std::uint32_t& node);
  void Finish() { --busy_; }
  const Node& operator[](std::uint32_t node) const { return nodes_[node % kMaxNodes]; }

  // Adds a schedule that departs from one which is being run.
  void Add(const Node& node, bool preempts);
  // False if the state was visited before.
  bool Visit(std::uint64_t state);
  // Something was left out, for want of room or because a run did not go as planned.
  void NoteGap() { has_gap_ = true; }

  // Every schedule with fewer preemptions than this has been run.
  std::uint32_t level() const { return has_gap_ ? 0 : level_ + (ended_ ? 1 : 0); }
  bool exhausted() const { return ended_ && !has_gap_ && !bounded_; }
  std::uint64_t states() const { return state_count_; }

 private:
  class Lock;
  struct Queue {
    std::uint32_t first;
    std::uint32_t last;
  };

  Limits limits_;
  std::atomic<bool> locked_;
  std::atomic<bool> has_gap_;
  bool started_;
  bool ended_;
  bool bounded_;
  std::atomic<std::uint32_t> busy_;
  std::uint32_t level_;
  std::uint32_t first_preemptions_;
  std::uint32_t node_count_;
  std::atomic<std::uint32_t> state_count_;
  Queue current_;
  Queue next_;
  std::array<Node, kMaxNodes> nodes_;
  std::array<std::atomic<std::uint64_t>, 2UL * kMaxStates> states_;
};

}  // namespace samerun
