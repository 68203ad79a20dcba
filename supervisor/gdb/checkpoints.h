// The snapshots that going backwards starts from: many near the present, and fewer far from it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "supervisor/gdb/machine.h"

namespace samerun {

struct Checkpoint {
  std::unique_ptr<Machine::Saved> saved;
  std::int64_t time = 0;  // How long the replay took to get there, in nanoseconds.
  std::uint64_t window = 0;
  std::uint64_t last_use = 0;

  const Position& position() const { return saved->position; }
};

// A reference lasts until the next Add or Clear.
class Checkpoints {
 public:
  // Takes one of the machine, if that is possible, and drops others if there are too many.
  bool Add(Machine& machine, std::int64_t time);
  void Clear() { list_.clear(); }

  const Checkpoint& first() const { return list_.front(); }
  // The last that leads to `to`, or null. With `strictly`, not one that is `to`.
  const Checkpoint* Before(const Position& to, bool strictly = false);
  // The last that is before this window, or else the first.
  const Checkpoint& BeforeWindow(std::uint64_t window) const;
  // How long the last one took.
  std::int64_t cost() const { return cost_; }
  // How long to run between two, so that taking them stays a small part of the work.
  std::int64_t spacing() const;

 private:
  void DropOne(std::int64_t now);

  std::vector<Checkpoint> list_;  // By stretch, and then by time.
  std::uint64_t uses_ = 0;
  std::int64_t cost_ = 0;
};

}  // namespace samerun
