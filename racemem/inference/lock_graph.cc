#include "racemem/inference/lock_graph.h"

#include <algorithm>

namespace samerun {
namespace {

constexpr std::size_t kMostNestings = 1 << 18;
constexpr std::size_t kLongestCycle = 4;
constexpr int kStepsPerSearch = 128;

// Readers do not keep each other waiting.
bool Blocks(const Nesting& holder, const Nesting& waiter) {
  return !holder.held.for_reading || !waiter.wanted.for_reading;
}

bool CanOverlap(const Nesting& a, const Nesting& b) {
  return (a.thread != b.thread || a.thread == ThreadId::kNone) && a.held.id != b.held.id &&
         std::ranges::find_first_of(a.gates, b.gates) == a.gates.end();
}

}  // namespace

const Nesting* LockGraph::Add(const Nesting& nesting) {
  const Key key{nesting.held.id, nesting.wanted.id, nesting.held.taken_at, nesting.wanted.taken_at,
                nesting.thread};
  if (nestings_.size() == kMostNestings && !nestings_.contains(key)) return nullptr;
  Nesting& known = nestings_.try_emplace(key, nesting).first->second;
  std::erase_if(known.gates,
                [&](std::uint64_t gate) { return std::ranges::count(nesting.gates, gate) == 0; });
  known.moment = nesting.moment;
  ++known.count;
  return &known;
}

void LockGraph::Extend(Cycle& path, const Filter& concurrent, int& budget,
                       std::vector<Cycle>& found) const {
  const std::uint64_t from = path.back()->wanted.id;
  const std::uint64_t goal = path.front()->held.id;
  const auto fits = [&](const Nesting& next) {
    return Blocks(next, *path.back()) &&
           std::ranges::all_of(path, [&](const Nesting* one) { return CanOverlap(*one, next); }) &&
           concurrent(next);
  };
  for (auto it = nestings_.lower_bound({from, goal, {}, {}, {}});
       it != nestings_.end() && it->second.held.id == from && it->second.wanted.id == goal; ++it) {
    if (fits(it->second) && Blocks(*path.front(), it->second)) {
      found.emplace_back(path).push_back(&it->second);
    }
  }
  if (path.size() + 1 == kLongestCycle) return;
  for (auto it = nestings_.lower_bound({from, 0, {}, {}, {}});
       it != nestings_.end() && it->second.held.id == from && budget-- > 0; ++it) {
    if (it->second.wanted.id == goal || !fits(it->second)) continue;
    path.push_back(&it->second);
    Extend(path, concurrent, budget, found);
    path.pop_back();
  }
}

std::vector<LockGraph::Cycle> LockGraph::CyclesFrom(const Nesting& first,
                                                    const Filter& concurrent) const {
  std::vector<Cycle> found;
  Cycle path{&first};
  int budget = kStepsPerSearch;
  Extend(path, concurrent, budget, found);
  return found;
}

std::vector<Site> Normalize(LockGraph::Cycle& cycle) {
  std::map<std::vector<Site>, LockGraph::Cycle> rotations;
  for (std::size_t turn = 0; turn < cycle.size(); ++turn) {
    std::vector<Site> sites;
    for (const Nesting* nesting : cycle) {
      sites.insert(sites.end(), {nesting->held.taken_at, nesting->wanted.taken_at});
    }
    rotations.emplace(sites, cycle);
    std::rotate(cycle.begin(), cycle.begin() + 1, cycle.end());
  }
  cycle = rotations.begin()->second;
  return rotations.begin()->first;
}

}  // namespace samerun
