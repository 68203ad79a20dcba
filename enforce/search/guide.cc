#include "enforce/search/guide.h"

#include <algorithm>
#include <utility>

namespace samerun {

void Guide::BeginRun(Random& random, bool returns) {
  if (forks_.size() + kMaxDecisions > kMaxForks) {
    forks_.Truncate(forks_kept_ = 0);
    for (Table& table : tables_) {
      for (const std::uint16_t slot : table.used) table.situations[slot] = {};
      table.used.Truncate(0);
    }
  }
  ++run_;
  decisions_ = led_ = fork_ = 0;
  memory_ = places_ = found_ = location_ = 0;
  tracks_ = {};
  way_.Truncate(0);
  Table& table = tables_[random.Below(kViews)];
  if (!returns || table.used.empty()) return;
  Situation* rarest = nullptr;
  for (std::uint32_t draws = 2 << random.Below(7); draws > 0; --draws) {
    Situation& drawn = table.situations[table.used[random.Below(table.used.size())]];
    if (rarest == nullptr || drawn.visits < rarest->visits) rarest = &drawn;
  }
  ++rarest->visits;  // Even if the run leaves the way before it is there.
  led_ = rarest->decision;
  if (random.OneIn(4)) led_ -= random.Below(std::min(led_, 16U) + 1);
  for (std::uint32_t fork = rarest->fork; fork != 0; fork = forks_[fork - 1].previous) {
    if (forks_[fork - 1].decision < led_) way_.PushBack(fork);
  }
}

std::uint32_t Guide::Lead(const Decision& decision) const {
  if (way_.empty()) return 0;
  const Fork& next = forks_[way_[way_.size() - 1] - 1];
  return next.decision == decisions_ && next.choice < decision.candidates.size() ? next.choice : 0;
}

void Guide::NoteWord(std::uint64_t before, std::uint64_t after) {
  found_ = Mix(location_, before);
  memory_ += Mix(location_ / 8, after) - Mix(location_ / 8, before);
}

void Guide::Visit(View view, std::uint64_t hash, Random& random) {
  hash = Mix(hash, 0);
  Table& table = tables_[view];
  const auto slot = static_cast<std::uint16_t>(hash % kSituations);
  Situation& situation = table.situations[slot];
  const auto tag = static_cast<std::uint32_t>(hash >> 32 | 1);
  if (situation.tag == 0) table.used.PushBack(slot);
  if (situation.tag != tag) {
    // A newcomer is likely to be a common situation that lost its slot.
    if (situation.tag != 0 && !random.OneIn(situation.visits)) return;
    situation = {tag, 0, 0, 0, 0};
  } else if (situation.last_run == run_) {
    return;
  }
  situation.last_run = run_;
  situation.visits += situation.visits < INT32_MAX ? 1 : 0;
  // A shorter way leaves more of the run to come. Another one may hide what the view leaves out.
  if (decisions_ < situation.decision || random.OneIn(situation.visits)) {
    situation.fork = fork_;
    situation.decision = decisions_;
    forks_kept_ = forks_.size();
  }
}

void Guide::NoteChoice(const Decision& decision, std::uint32_t choice, Random& random) {
  if (decisions_ == kMaxDecisions) return;
  const Candidate& from = decision.from;
  Track& track = tracks_[TrackOf(from.id)];
  const std::uint64_t found = std::exchange(found_, 0);
  const std::uint64_t place = Mix(from.key + (decision.moment == Moment::kBlock), from.location);
  places_ += place - std::exchange(track.place, place);
  if (found != 0) Visit(kMemory, memory_, random);
  Visit(kState, memory_ + places_, random);
  Visit(kReading, Mix(Mix(Mix(track.earlier_key, track.key), from.key), found), random);
  Visit(kPlaces, places_, random);
  track.earlier_key = std::exchange(track.key, from.key);
  location_ = decision.candidates[choice].location;
  if (!way_.empty() && forks_[way_[way_.size() - 1] - 1].decision == decisions_) {
    fork_ = way_[way_.size() - 1];
    way_.Truncate(way_.size() - 1);
  } else if (choice != 0) {
    forks_.PushBack(
        {fork_, static_cast<std::uint16_t>(decisions_), static_cast<std::uint16_t>(choice)});
    fork_ = forks_.size();
  }
  ++decisions_;
}

}  // namespace samerun
