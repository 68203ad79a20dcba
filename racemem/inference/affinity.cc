#include "racemem/inference/affinity.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace samerun {
namespace {

constexpr std::size_t kRecentUses = 16;
constexpr std::uint64_t kFarthest = 64;

// Logarithms of likelihood ratios. The first two are for accesses with nothing between them.
constexpr double kUnderOneLock = 2.3;
constexpr double kUnderNoLock = 0.7;
constexpr double kInterleaved = -1.5;
constexpr double kUsedApart = -0.5;
constexpr double kLeastLogOdds = 1.1;  // Three to one.

double Nearness(std::uint64_t distance) {
  constexpr double kMidpoint = 32;
  constexpr double kWidth = 6;
  return 1 / (1 + std::exp((static_cast<double>(distance) - kMidpoint) / kWidth));
}

bool HaveSeparateLocks(const Field& a, const Field& b) {
  return a.locks && b.locks && !a.locks->empty() && !b.locks->empty() &&
         std::ranges::find_first_of(*a.locks, *b.locks) == a.locks->end();
}

// Whether one lock is behind all of the fields, or none is behind any.
bool HaveOneLock(const AtomicSet& a, const AtomicSet& b) {
  std::optional<LockSet> common;
  std::size_t without = 0;
  for (const AtomicSet* set : {&a, &b}) {
    for (const Field* field : set->fields) {
      const std::optional<LockSet>& locks = field->write_locks ? field->write_locks : field->locks;
      if (!locks) ++without;
      if (locks) Intersect(common, *locks);
    }
  }
  return !common || (without == 0 && !common->empty());
}

}  // namespace

void Affinities::Weigh(const Strand& thread, const Use& earlier, const Use& later,
                       bool interleaved) {
  const std::uint64_t distance = later.clock - earlier.clock;
  if (earlier.field == later.field || distance > kFarthest || earlier.clock < thread.last_wait ||
      (earlier.field->origin == later.field->origin && earlier.object != later.object)) {
    return;
  }
  const bool one_lock = std::ranges::count(thread.holds, earlier.hold, &Hold::serial) != 0;
  const bool no_lock = !earlier.field->locks && !later.field->locks && earlier.stored &&
                       later.stored && earlier.call == later.call;
  Evidence& evidence = evidence_[std::minmax(earlier.field->number, later.field->number)];
  ++evidence.meetings;
  if (interleaved && !one_lock) {
    evidence.log_ratio += kInterleaved;
  } else if (one_lock || no_lock) {
    evidence.log_ratio += (one_lock ? kUnderOneLock : kUnderNoLock) * Nearness(distance);
  }
}

void Affinities::OnField(Strand& thread, const Access& access, Fields::Cell& cell, int) {
  const Field& field = cell.field->Root();
  if (!field.Matters()) return;
  const bool writes = access.probe->writes();
  const auto hold = std::ranges::find_if(
      thread.holds, [&](const Hold& each) { return Protects(thread, each, field, cell.object); });
  const Use use{
      &field,
      cell.object,
      ++thread.clock,
      thread.stretch,
      hold != thread.holds.end() ? hold->serial : 0,
      thread.calls.empty() ? 0 : thread.calls.back().serial,
      access.moment,
      access.probe->kind == AccessProbe::kWrite || access.probe->kind == AccessProbe::kAtomic};
  std::vector<Use>& recent = recent_[thread.id];
  const auto last = std::ranges::find_if(
      recent, [&](const Use& each) { return each.field == &field && each.object == cell.object; });
  // One critical section is one observation, however often it comes back to the field.
  const bool repeats =
      last != recent.end() && last->stretch == use.stretch && (!thread.holds.empty() || !writes);
  if (!repeats) {
    Tally& tally = tallies_[field.number];
    tally = {&field, tally.uses + 1, tally.locked + (thread.holds.empty() ? 0 : 1)};
    const bool foreign = cell.last_writer != thread.id;
    for (const Use& earlier : recent) {
      Weigh(thread, earlier, use, foreign && cell.written > earlier.moment);
    }
  }
  if (last != recent.end()) {
    recent.erase(last);
  } else if (recent.size() == kRecentUses) {
    recent.erase(recent.begin());
  }
  recent.push_back(use);
  if (!writes) return;
  cell.last_writer = thread.id;
  cell.written = access.moment;
}

std::map<Affinities::Pair, double> Affinities::Ties() const {
  std::map<Pair, double> ties;
  for (const auto& [pair, evidence] : evidence_) {
    const auto [fewer, more] =
        std::minmax(tallies_.at(pair.first).uses, tallies_.at(pair.second).uses);
    const auto apart = static_cast<double>(fewer - std::min(fewer, evidence.meetings));
    // The prior falls with the number of uses, each of which is a chance to meet by accident.
    const double log_odds =
        evidence.log_ratio + kUsedApart * apart - std::log1p(static_cast<double>(more) / 8);
    if (log_odds >= kLeastLogOdds) ties[pair] = log_odds;
  }
  // A field with its own lock that is tied to fields which have nothing to do with each other,
  // as a statistic is, would join them all under what amounts to one global lock.
  std::map<std::uint32_t, std::vector<std::uint32_t>> across_locks;
  const auto separate = [this](std::uint32_t a, std::uint32_t b) {
    return HaveSeparateLocks(*tallies_.at(a).field, *tallies_.at(b).field);
  };
  for (const auto& [pair, odds] : ties) {
    if (!separate(pair.first, pair.second)) continue;
    across_locks[pair.first].push_back(pair.second);
    across_locks[pair.second].push_back(pair.first);
  }
  std::set<Pair> to_hubs;
  for (const auto& [hub, others] : across_locks) {
    for (const std::uint32_t a : others) {
      for (const std::uint32_t b : others) {
        if (separate(a, b) && !ties.contains(std::minmax(a, b)))
          to_hubs.insert(std::minmax(hub, a));
      }
    }
  }
  for (const Pair& pair : to_hubs) ties.erase(pair);
  return ties;
}

std::vector<AtomicSet> Affinities::Sets() const {
  std::map<std::uint32_t, std::uint32_t> set_of;
  std::map<std::uint32_t, AtomicSet> sets;
  for (const auto& [number, tally] : tallies_) {
    set_of[number] = number;
    sets[number] = {{tally.field},
                    std::log(static_cast<double>(tally.locked + 1) /
                             static_cast<double>(tally.uses - tally.locked + 1)),
                    tally.uses};
  }
  std::multimap<double, Pair, std::greater<>> strongest_first;
  for (const auto& [pair, odds] : Ties()) strongest_first.emplace(odds, pair);
  std::vector<Pair> links;
  // Chance meetings under nested locks must not chain globals into one set. Those with different
  // locks join only by a tie that most uses of both take part in.
  const auto may_join = [&](const Pair& pair, const AtomicSet& a, const AtomicSet& b) {
    const auto is_rare = [&](const Field* field) {
      return tallies_.at(field->number).uses <= 2 * evidence_.at(pair).meetings;
    };
    return a.fields[0]->origin->on_heap || HaveOneLock(a, b) ||
           (std::ranges::all_of(a.fields, is_rare) && std::ranges::all_of(b.fields, is_rare));
  };
  // A constant goes with its strongest tie in its own object, and joins no two sets.
  std::set<std::uint32_t> placed;
  const auto is_free = [&](std::uint32_t number, bool one_origin) {
    return tallies_.at(number).field->changed || (one_origin && !placed.contains(number));
  };
  for (const auto& [odds, pair] : strongest_first) {
    const Origin* a = tallies_.at(pair.first).field->origin;
    const Origin* b = tallies_.at(pair.second).field->origin;
    const std::uint32_t kept = set_of[pair.first];
    const std::uint32_t joined = set_of[pair.second];
    if (a != b && (a->on_heap || b->on_heap)) {
      links.push_back(pair);
    } else if (kept != joined && is_free(pair.first, a == b) && is_free(pair.second, a == b) &&
               may_join(pair, sets[kept], sets[joined])) {
      if (tallies_.at(pair.first).field->changed || tallies_.at(pair.second).field->changed) {
        placed.insert({pair.first, pair.second});
      }
      for (const Field* field : sets[joined].fields) {
        set_of[field->number] = kept;
        sets[kept].fields.push_back(field);
      }
      sets[kept].log_odds = odds;
      sets[kept].uses += sets[joined].uses;
      sets.erase(joined);
    }
  }
  std::vector<AtomicSet> list;
  std::map<std::uint32_t, std::size_t> positions;
  for (auto& [number, set] : sets) {
    positions[number] = list.size();
    std::ranges::sort(set.fields, {}, [](const Field* field) {
      return std::tie(field->origin->shape.name, field->offset);
    });
    list.push_back(std::move(set));
  }
  for (const auto& [first, second] : links) {
    const std::size_t a = positions[set_of[first]];
    const std::size_t b = positions[set_of[second]];
    if (std::ranges::count(list[a].aliases, b) != 0) continue;
    list[a].aliases.push_back(b);
    list[b].aliases.push_back(a);
  }
  return list;
}

}  // namespace samerun
