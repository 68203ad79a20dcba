// The order in which locks nest, and the cycles in it that threads could deadlock on.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "schedstore/format/schedule.h"

namespace samerun {

// A thread holds one lock and waits for another. Locks are any numbers that tell them apart.
struct Nesting {
  struct Lock {
    std::uint64_t id = 0;
    Site taken_at;
    bool for_reading = false;
  };
  Lock held, wanted;
  ThreadId thread{};                   // kNone if any number of threads do this.
  std::vector<std::uint64_t> gates{};  // What it held exclusively, each time.
  std::uint64_t moment = 0;            // Of the last time.
  std::uint64_t count = 0;
};

class LockGraph {
 public:
  using Cycle = std::vector<const Nesting*>;  // Each wants the lock that the next holds.
  using Filter = std::function<bool(const Nesting&)>;

  // Joins it with an earlier one of the same locks, calls and thread. Null if the graph is full.
  const Nesting* Add(const Nesting& nesting);
  // Those of up to four threads that start with `first`, that no common lock keeps apart, and whose
  // other members pass `concurrent`. In a dense graph, some of three or four are missed.
  std::vector<Cycle> CyclesFrom(const Nesting& first, const Filter& concurrent) const;

 private:
  using Key = std::tuple<std::uint64_t, std::uint64_t, Site, Site, ThreadId>;

  void Extend(Cycle& path, const Filter& concurrent, int& budget, std::vector<Cycle>& found) const;

  std::map<Key, Nesting> nestings_;
};

// The calls that take the cycle's locks, held and wanted in turn. Every rotation of a cycle gives
// the same list: this rotates `cycle` to match.
std::vector<Site> Normalize(LockGraph::Cycle& cycle);

}  // namespace samerun
