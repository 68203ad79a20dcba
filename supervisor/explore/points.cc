#include "supervisor/explore/points.h"

#include <algorithm>
#include <unordered_map>

#include "schedstore/support/bytes.h"
#include "supervisor/races/conflicts.h"

namespace samerun {
namespace {

// A point that one run passes more often makes every run slow, and hides the rest among its passes.
constexpr std::uint64_t kMostPasses = 20'000;

struct Location {
  ThreadId first = ThreadId::kNone;
  bool shared = false;
  bool written = false;
  std::vector<std::uint64_t> guards;  // The locks that were held at every access so far.
  std::set<std::uint64_t> keys;
};

struct HeldLock {
  std::uint64_t lock;
  bool exclusive;
};

void NoteLockStep(const SurveyedStep& step, std::vector<HeldLock>& held) {
  using enum Operation;
  const Operation operation = step.operation;
  if (operation == kMutexLock || operation == kSpinLock || operation == kWriteLock ||
      operation == kReadLock) {
    held.push_back({step.location, operation != kReadLock});
  } else if (operation == kMutexUnlock || operation == kSpinUnlock || operation == kRwUnlock) {
    const auto lock = std::ranges::find(held, step.location, &HeldLock::lock);
    if (lock != held.end()) held.erase(lock);
  }
}

void NoteAccess(const SurveyedStep& step, bool writes, const std::vector<HeldLock>& held,
                Location& location) {
  if (location.first == ThreadId::kNone) {
    location.first = step.thread;
    for (const HeldLock& lock : held) location.guards.push_back(lock.lock);
  }
  std::erase_if(location.guards, [&](std::uint64_t guard) {
    const auto lock = std::ranges::find(held, guard, &HeldLock::lock);
    return lock == held.end() || (writes && !lock->exclusive);
  });
  location.shared = location.shared || step.thread != location.first;
  location.written = location.written || writes;
  location.keys.insert(step.key);
}

std::uint64_t KeyOfAccess(const Site& site) { return KeyOf({site, Operation::kAccess}); }

}  // namespace

std::map<std::uint64_t, SiteUse> JudgeSurvey(std::span<const SurveyedStep> steps,
                                             const std::set<std::uint64_t>& writers) {
  std::map<std::uint64_t, SiteUse> uses;
  for (auto step = steps.begin(); step != steps.end();) {
    std::map<ThreadId, std::vector<HeldLock>> held;
    std::unordered_map<std::uint64_t, Location> words;
    std::unordered_map<std::uint64_t, std::uint64_t> passes;
    for (++step; step != steps.end() && step->thread != ThreadId::kNone; ++step) {
      NoteLockStep(*step, held[step->thread]);
      if (step->operation != Operation::kAccess) continue;
      SiteUse& use = uses[step->key];
      use.most_in_a_run = std::max(use.most_in_a_run, ++passes[step->key]);
      // What memcpy touches is not known, so it may be any location.
      use.unguarded = use.unguarded || (step->location == 0 && !step->alone);
      if (step->alone || step->location == 0) continue;
      NoteAccess(*step, writers.contains(step->key), held[step->thread], words[step->location / 8]);
    }
    for (const auto& [word, location] : words) {
      // The other side of the conflict may be a memcpy, or lie on a path that no run took.
      const bool guarded = !location.guards.empty() || (location.shared && !location.written);
      for (const std::uint64_t key : location.keys) {
        uses[key].unguarded |= !guarded;
        uses[key].racing |= !guarded && location.shared;
      }
    }
  }
  return uses;
}

Points::Points(const std::vector<Site>& targets) : chosen_(targets), racing_(targets) {
  for (const Site& site : targets)
    candidates_[site] = {.writes = true, .wanted = true, .racing = true};
}

bool Points::Discover(Workbench& workbench, const Take& take, std::int64_t deadline) {
  const std::optional<Taken> taken = workbench.Record(take);
  if (!taken) return false;
  const std::optional<std::string> bytes = workbench.Compute(deadline, [&taken] {
    ByteWriter out;
    for (const ConflictingSite& conflict : FindConflictingSites(taken->recording)) {
      out.Varint(static_cast<std::uint64_t>(conflict.site.module));
      out.Varint(conflict.site.offset);
      out.Varint(conflict.is_write ? 1 : 0);
    }
    return out.Take();
  });
  if (!bytes) return false;
  for (ByteReader in(*bytes, "the list of conflicts"); !in.empty();) {
    const Site site{ModuleId{in.Varint()}, in.Varint()};
    const bool writes = in.Varint() != 0;
    if (site.module != ModuleId{}) candidates_[site].writes |= writes;
  }
  return true;
}

void Points::AddCalls(const std::vector<Site>& calls) {
  for (const Site& site : calls) candidates_[site].writes = true;
}

PhaseResult Points::Choose(Workbench& workbench, Phase survey) {
  std::set<std::uint64_t> writers;
  survey.start = {};
  for (const auto& [site, facts] : candidates_) {
    if (!facts.too_frequent) survey.start.accesses.push_back(site);
    if (facts.writes) writers.insert(KeyOfAccess(site));
  }
  PhaseResult result = workbench.Perform(survey);
  AddCalls(result.calls);
  const std::map<std::uint64_t, SiteUse> uses = JudgeSurvey(result.survey, writers);
  chosen_.clear();
  racing_.clear();
  frequent_.clear();
  for (auto& [site, facts] : candidates_) {
    if (const auto use = uses.find(KeyOfAccess(site)); use != uses.end()) {
      facts.seen = true;
      facts.wanted = facts.wanted || use->second.unguarded;
      facts.racing = facts.racing || use->second.racing;
      facts.too_frequent = use->second.most_in_a_run > kMostPasses;
    }
    if (facts.too_frequent && facts.wanted) frequent_.push_back(site);
    if (facts.too_frequent) continue;
    if (facts.wanted || !facts.seen) chosen_.push_back(site);
    if (facts.racing || !facts.seen) racing_.push_back(site);
  }
  return result;
}

}  // namespace samerun
