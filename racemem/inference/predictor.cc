#include "racemem/inference/predictor.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "enforce/patch/x86_64/code_map.h"

namespace samerun {
namespace {

constexpr Instant kStillHeld = UINT64_MAX;

Site SiteOf(const Place& place) {
  return {place.module ? place.module->id() : ModuleId{}, place.origin};
}

}  // namespace

Predictor::Predictor(Detector& next, const PlaceOf& place_of)
    : next_(next),
      place_of_(place_of),
      races_(place_of, std::bind_front(&Predictor::Excuses, this)),
      waits_(place_of) {
  next.ShareAccessesWith(races_);
}

void Predictor::OnAccess(const Access& access) {
  next_.OnAccess(access);
  if (!access.probe->writes() || learned_ == 0) return;
  for (Hold& hold : strands_[access.thread].holds) learned_ -= hold.learned.erase(access.location);
}

void Predictor::OnFresh(Location start, std::uint64_t size) {
  next_.OnFresh(start, size);
  races_.OnFresh(start, size);
  waits_.OnFresh(start, size);
  lock_ids_.erase(lock_ids_.lower_bound(start), lock_ids_.lower_bound(start + size));
}

void Predictor::OnAcquire(ThreadId thread, Location location) {
  next_.OnAcquire(thread, location);
  races_.OnAcquire(thread, location);
  waits_.OnAcquire(thread, location);
}

void Predictor::OnOrder(ThreadId from, ThreadId to, Instant moment) {
  next_.OnOrder(from, to, moment);
  races_.OnOrder(from, to, moment);
  waits_.OnOrder(from, to, moment);
}

Site Predictor::CallOf(const HeldLock& lock) {
  const auto [entry, added] = calls_.try_emplace(lock.caller);
  if (added) entry->second = SiteOf(place_of_(lock.caller));
  return entry->second;
}

void Predictor::OnLock(ThreadId thread, const HeldLock& lock, Instant moment) {
  next_.OnLock(thread, lock, moment);
  const auto [id, added] = lock_ids_.try_emplace(lock.location, locks_.size());
  if (added) locks_.push_back({lock.address, place_of_(lock.address)});
  Hold hold{lock, {id->second, CallOf(lock), lock.for_reading}};
  Strand& strand = strands_[thread];
  strand.lock_calls.insert(hold.known.taken_at);
  if (lock.way == HeldLock::kAfterWait) {
    waits_.OnLock(thread, lock, moment);
    Follow(thread, hold);
  }
  const bool again = std::ranges::any_of(
      strand.holds, [&lock](const Hold& held) { return held.lock.location == lock.location; });
  if (!again) {
    if (lock.way != HeldLock::kTried) Nest(thread, hold, moment);
    locks_[id->second].sections[thread].push_back({moment, kStillHeld, lock.for_reading});
  }
  strand.holds.push_back(std::move(hold));
}

void Predictor::OnRelease(ThreadId thread, Location location, Instant moment) {
  next_.OnRelease(thread, location, moment);
  std::vector<Hold>& holds = strands_[thread].holds;
  const auto released = [location](const Hold& hold) {
    return hold.lock.location + (hold.lock.for_reading ? 1 : 0) == location;
  };
  if (const auto hold = std::find_if(holds.rbegin(), holds.rend(), released);
      hold != holds.rend()) {
    if (!hold->learned.empty()) Follow(thread, *hold);
    if (std::ranges::count_if(holds, released) == 1) {
      locks_[hold->known.id].sections[thread].back().end = moment;
    }
    holds.erase(std::prev(hold.base()));
  }
  races_.OnRelease(thread, location, moment);
  waits_.OnRelease(thread, location, moment);
}

void Predictor::Follow(ThreadId thread, Hold& hold) {
  if (!std::exchange(hold.follows, true)) races_.OnLock(thread, hold.lock, 0);
  learned_ -= hold.learned.size();
  hold.learned.clear();
}

// Whether that thread was then in a section that excludes this one.
bool Predictor::WasInside(const Hold& hold, ThreadId thread, Instant moment) const {
  const auto& by_thread = locks_[hold.known.id].sections;
  const auto sections = by_thread.find(thread);
  if (sections == by_thread.end()) return false;
  auto section = std::ranges::upper_bound(sections->second, moment, {}, &Section::start);
  return section-- != sections->second.begin() && moment <= section->end &&
         !(section->for_reading && hold.lock.for_reading);
}

// Whether a branch comes before the next call or jump, as it does where a value is tested.
bool Predictor::Decides(const AccessProbe& probe) {
  const auto [entry, added] = decides_.try_emplace(&probe, true);
  if (!added || !probe.module) return entry->second;
  const auto listing = probe.module->code().ListingAt(probe.offset);
  const std::vector<Instruction>& code = listing->instructions;
  for (std::size_t i = listing->IndexOf(probe.offset).value_or(code.size()); i < code.size(); ++i) {
    if (code[i].flow != Flow::kNext) return entry->second = code[i].flow == Flow::kBranch;
  }
  return true;
}

// A section learns from a value that it tests, or that it reads and leaves in place. One that only
// adds to a counter has learned nothing, and could as well have come first.
bool Predictor::Excuses(const Race::Side& earlier, const Access& later) {
  std::vector<Hold>& holds = strands_[later.thread].holds;
  bool excused = false;
  for (Hold& hold : holds) {
    if (!WasInside(hold, earlier.thread, earlier.moment)) continue;
    excused = true;
    if (!earlier.probe->writes()) continue;
    if (Decides(*later.probe)) {
      Follow(later.thread, hold);
    } else if (!later.probe->writes()) {
      if (hold.learned.insert(later.location).second) ++learned_;
    }
  }
  if (excused) return true;
  for (Hold& hold : holds) {
    if (!hold.learned.empty()) Follow(later.thread, hold);
  }
  return races_.Precedes(earlier.thread, earlier.moment, later.thread);
}

void Predictor::Nest(ThreadId thread, const Hold& wanted, Instant moment) {
  const std::vector<Hold>& holds = strands_[thread].holds;
  Nesting nesting{{}, wanted.known, thread, {}, moment};
  for (const Hold& hold : holds) {
    if (!hold.lock.for_reading) nesting.gates.push_back(hold.known.id);
  }
  const auto concurrent = [&](const Nesting& other) {
    return !waits_.Precedes(other.thread, other.moment, thread);
  };
  for (const Hold& hold : holds) {
    nesting.held = hold.known;
    const Nesting* known = graph_.Add(nesting);
    // Looking each time would take too long.
    if (known == nullptr || !std::has_single_bit(known->count)) continue;
    if (known->count == 1 && locks_[hold.known.id].place.kind == Place::kGlobal &&
        locks_[wanted.known.id].place.kind == Place::kGlobal) {
      of_globals_.push_back(known);
    }
    for (LockGraph::Cycle& cycle : graph_.CyclesFrom(*known, concurrent)) {
      const std::vector<Site> sites = Normalize(cycle);
      cycles_.try_emplace(sites, cycle);
    }
  }
}

// Whether another thread runs the same code.
bool Predictor::IsInPool(ThreadId thread) const {
  const std::set<Site>& calls = strands_.at(thread).lock_calls;
  return std::ranges::any_of(strands_, [&](const auto& other) {
    return other.first != thread &&
           std::ranges::find_first_of(calls, other.second.lock_calls) != calls.end();
  });
}

void Predictor::AddNestings(const NameOf& name_of, std::vector<Hazard>& hazards) const {
  for (const Nesting* nesting : of_globals_) {
    if (nesting->held.for_reading || nesting->wanted.for_reading || !IsInPool(nesting->thread)) {
      continue;
    }
    Hazard& hazard = hazards.emplace_back(
        Hazard{Hazard::kNesting, {nesting->held.taken_at, nesting->wanted.taken_at}});
    for (const std::uint64_t id : {nesting->held.id, nesting->wanted.id}) {
      hazard.names.push_back(name_of(locks_[id].place, locks_[id].address));
      hazard.locks.push_back(SiteOf(locks_[id].place));
    }
    for (const std::uint64_t gate : nesting->gates) {
      const Place& place = locks_[gate].place;
      if (gate != nesting->held.id && place.kind == Place::kGlobal) {
        hazard.locks.push_back(SiteOf(place));
      }
    }
  }
}

std::vector<Hazard> Predictor::Hazards(const NameOf& name_of) const {
  std::vector<Hazard> hazards;
  for (const Race& race : races_.races()) {
    std::string name = name_of(race.place, race.address);
    if (race.hand_off || name.starts_with("std::") || name.starts_with("libstdc++")) continue;
    const Site earlier = race.sides[0].probe->site();
    const Site later = race.sides[1].probe->site();
    hazards.push_back(
        {Hazard::kRace, {std::min(earlier, later), std::max(earlier, later)}, {std::move(name)}});
  }
  for (const auto& [sites, cycle] : cycles_) {
    Hazard& hazard = hazards.emplace_back(Hazard{Hazard::kCycle, sites});
    for (const Nesting* nesting : cycle) {
      const Lock& lock = locks_[nesting->held.id];
      hazard.names.push_back(name_of(lock.place, lock.address));
    }
  }
  AddNestings(name_of, hazards);
  return hazards;
}

}  // namespace samerun
