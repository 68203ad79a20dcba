#include "enforce/search/sampler.h"

#include <algorithm>

#include "enforce/search/commuting.h"

namespace samerun {
namespace {

constexpr std::uint32_t kNobody = kTrackedThreads;

Strategy DrawStrategy(Random& random) {
  using enum Strategy;
  static constexpr std::array kShares{kUniform, kUniform, kUniform, kUniform, kUniform, kUniform,
                                      kWalk,    kPct,     kPct,     kTiles,   kSites,   kSites};
  return kShares[random.Below(kShares.size())];
}

// A location that two threads used, drawn by how often it was written; 0 if none turns up.
std::uint64_t DrawSharedLocation(Random& random, std::span<const SeenStep> steps) {
  for (int tries = 0; tries < 32; ++tries) {
    const SeenStep& drawn = steps[random.Below(steps.size())];
    const auto shares = [&drawn](const SeenStep& step) {
      return step.location == drawn.location && step.thread != drawn.thread;
    };
    if (drawn.location != 0 && !drawn.only_reads && std::ranges::any_of(steps, shares))
      return drawn.location;
  }
  return 0;
}

}  // namespace

SeenStep SeenStepOf(const Candidate& step) {
  return {step.id, step.key, Commutes(step.operation) ? 0 : step.location, step.only_reads};
}

void Sampler::Plan(Strategy strategy, std::uint64_t seed, const Knowledge& knowledge) {
  *this = {};
  random_.Seed(seed);
  strategy_ = strategy == Strategy::kPortfolio ? DrawStrategy(random_) : strategy;
  if (strategy_ == Strategy::kUniform && knowledge.steps.empty()) strategy_ = Strategy::kWalk;
  const std::uint32_t length = std::max(knowledge.length, 1U);
  wakes_sleepers_ = random_.OneIn(2);
  patience_ = 32 << 3 * random_.Below(3);
  fair_from_ = 4 * std::uint64_t{length} + 1024;
  salt_ = random_.Next();
  if (!knowledge.steps.empty() && random_.OneIn(6))
    gate_ = DrawSharedLocation(random_, knowledge.steps);
  switch (strategy_) {
    case Strategy::kPct:
      mark_count_ = 1 + random_.Below(random_.OneIn(2) ? 2 : kMaxMarks);
      for (std::uint64_t& mark : marks_) mark = 1 + random_.Below(length);
      break;
    case Strategy::kUniform:
      PlanUniform(knowledge.steps);
      break;
    case Strategy::kTiles:
      tile_size_ = 1 << random_.Below(4);
      share_ = std::max(length / tile_size_ / (2 + random_.Below(12)), 2U);
      break;
    case Strategy::kSites:
      PlanSites(knowledge);
      break;
    default:
      redraw_odds_ = 1 << random_.Below(6);
  }
}

void Sampler::PlanUniform(std::span<const SeenStep> steps) {
  redraw_odds_ = 1 << 2 * random_.Below(3);
  patience_ = std::max<std::uint32_t>(patience_, steps.size());
  if (random_.OneIn(8)) {
    share_ = 1 + random_.Below(2);
  } else {
    mark_count_ = random_.OneIn(4) ? 2 : 1;
    for (std::uint32_t i = 0; i < mark_count_; ++i) marks_[i] = DrawSharedLocation(random_, steps);
  }
  for (const SeenStep& step : steps) {
    if (!IsChosen(step.location)) continue;
    ++tracks_[TrackOf(step.thread)].remaining;
    track_end_ = std::max(track_end_, TrackOf(step.thread) + 1);
  }
  DrawIntended();
}

void Sampler::PlanSites(const Knowledge& knowledge) {
  delay_odds_ = 1 + random_.Below(3);
  redraw_odds_ = random_.OneIn(2) ? 0 : 4 << random_.Below(3);
  if (knowledge.steps.empty()) {
    share_ = 2 << random_.Below(5);
    return;
  }
  mark_count_ = 1 + random_.Below(4);
  for (std::uint64_t& mark : marks_) {
    mark = !knowledge.targets.empty() && !random_.OneIn(4)
               ? knowledge.targets[random_.Below(knowledge.targets.size())]
               : knowledge.steps[random_.Below(knowledge.steps.size())].key;
  }
}

bool Sampler::IsMarked(std::uint64_t value) const {
  for (std::uint32_t i = 0; i < mark_count_; ++i) {
    if (marks_[i] == value) return true;
  }
  return share_ != 0 && (Mix(salt_, value) >> 32) * share_ >> 32 == 0;
}

bool Sampler::InChosenTile(const Candidate& step) const {
  return IsMarked(Mix(static_cast<std::uint64_t>(step.id), step.steps / tile_size_));
}

void Sampler::Redraw(ThreadId id) {
  tracks_[TrackOf(id)].priority = static_cast<std::int64_t>(random_.Next() >> 1 | 1);
}

void Sampler::Update(const Decision& decision) {
  const Candidate& from = decision.from;
  streak_ = from.id == last_ ? streak_ + 1 : 0;
  last_ = from.id;
  const bool at_step = decision.moment == Moment::kStep;
  const bool waits = decision.moment == Moment::kYield || streak_ >= patience_ ||
                     (!at_step && from.operation == Operation::kSleep);
  if (waits) streak_ = 0;
  const bool in_tile = strategy_ == Strategy::kTiles && at_step && InChosenTile(from);
  const bool delayed = (strategy_ == Strategy::kPct && IsMarked(decisions_)) ||
                       (strategy_ == Strategy::kSites && at_step && IsMarked(from.key) &&
                        random_.OneIn(delay_odds_));
  if (in_tile || (strategy_ == Strategy::kTiles && !at_step && !waits)) {
    for (const Candidate& candidate : decision.candidates) Redraw(candidate.id);
  } else if (delayed || (waits && strategy_ != Strategy::kUniform)) {
    // A thread that waits may well get the lane back at once, but not for ever.
    if (!delayed && redraw_odds_ != 0 && !random_.OneIn(4)) return Redraw(from.id);
    SendBack(from.id);
  } else if (waits || (redraw_odds_ != 0 && random_.OneIn(redraw_odds_))) {
    Redraw(from.id);
  }
}

bool Sampler::IsChosen(std::uint64_t location) const { return location != 0 && IsMarked(location); }

bool Sampler::IsOrdered(const Candidate& candidate) const {
  return IsChosen(SeenStepOf(candidate).location) &&
         tracks_[TrackOf(candidate.id)].counted != static_cast<std::uint32_t>(candidate.steps);
}

// Drawing a thread by how many steps it has left makes every order of those steps equally likely.
void Sampler::DrawIntended() {
  std::uint32_t total = 0;
  for (std::uint32_t i = 0; i < track_end_; ++i) total += tracks_[i].remaining;
  stalled_ = 0;
  intended_ = kNobody;
  if (total == 0) return;
  std::uint32_t drawn = random_.Below(total);
  for (intended_ = 0; drawn >= tracks_[intended_].remaining; ++intended_) {
    drawn -= tracks_[intended_].remaining;
  }
}

bool Sampler::DrawAmongHeld(std::span<const Candidate> candidates) {
  std::uint32_t total = 0;
  stalled_ = 0;
  for (const Candidate& candidate : candidates) {
    if (candidate.asleep || !IsOrdered(candidate)) continue;
    const std::uint32_t weight = std::max(tracks_[TrackOf(candidate.id)].remaining, 1U);
    total += weight;
    if (random_.Below(total) < weight) intended_ = TrackOf(candidate.id);
  }
  return total != 0;
}

std::uint32_t Sampler::Highest(std::span<const Candidate> candidates) {
  std::uint32_t best = candidates.size();
  std::int64_t highest = INT64_MIN;
  for (std::uint32_t i = 0; i < candidates.size(); ++i) {
    const Candidate& candidate = candidates[i];
    const std::uint32_t track = TrackOf(candidate.id);
    if (candidate.asleep && !wakes_sleepers_) continue;
    if (tracks_[track].priority == 0) Redraw(candidate.id);
    if (tracks_[track].priority <= highest) continue;
    if (strategy_ == Strategy::kUniform && track != intended_ && IsOrdered(candidate)) continue;
    highest = tracks_[track].priority;
    best = i;
  }
  return best;
}

std::uint32_t Sampler::ChooseUniformly(const Decision& decision) {
  const std::span<const Candidate> candidates = decision.candidates;
  if (decision.moment == Moment::kBlock && decision.from.operation == Operation::kExit) {
    tracks_[TrackOf(decision.from.id)].remaining = 0;
    if (TrackOf(decision.from.id) == intended_) DrawIntended();
  }
  // Whoever yields may be waiting for a thread that is held back.
  stalled_ += decision.moment == Moment::kYield ? patience_ / 4 : 1;
  if (intended_ == kNobody || stalled_ >= patience_) DrawAmongHeld(candidates);
  std::uint32_t best = Highest(candidates);
  if (best == candidates.size()) best = DrawAmongHeld(candidates) ? Highest(candidates) : 0;
  if (IsOrdered(candidates[best])) {
    Track& track = tracks_[TrackOf(candidates[best].id)];
    track.counted = candidates[best].steps;
    track.remaining -= std::min(track.remaining, 1U);
    DrawIntended();
  }
  return best;
}

std::uint32_t Sampler::ChooseBeforeGate(const Decision& decision) {
  const auto next = std::ranges::find_if(decision.candidates, [this](const Candidate& candidate) {
    return !candidate.asleep && (candidate.location != gate_ || candidate.only_reads);
  });
  if (next == decision.candidates.end() || decision.moment == Moment::kYield) gate_ = 0;
  return next - decision.candidates.begin();
}

std::uint32_t Sampler::Choose(const Decision& decision) {
  if (++decisions_ >= fair_from_) {
    if (!random_.OneIn(4)) return 0;
    const std::uint32_t drawn = random_.Below(decision.candidates.size());
    return decision.candidates[drawn].asleep && !wakes_sleepers_ ? 0 : drawn;
  }
  if (gate_ != 0) {
    const std::uint32_t choice = ChooseBeforeGate(decision);
    if (gate_ != 0) return choice;
  }
  Update(decision);
  if (strategy_ == Strategy::kUniform) return ChooseUniformly(decision);
  const bool keeps_lane = strategy_ == Strategy::kTiles && decision.moment == Moment::kStep &&
                          tracks_[TrackOf(decision.from.id)].priority != lowest_ &&
                          !InChosenTile(decision.from);
  return keeps_lane ? 0 : Highest(decision.candidates);
}

void Chaos::Start(Span span, std::uint64_t seed, Strategy strategy) {
  span_ = span;
  strategy_ = strategy;
  random_.Seed(seed);
}

std::uint32_t Chaos::Choose(const Decision& decision) {
  if (left_ == 0) {
    left_ = 8 << random_.Below(9);
    sampler_.Plan(strategy_, random_.Next(), {{}, left_, {}});
  }
  --left_;
  return sampler_.Choose(decision);
}

}  // namespace samerun
