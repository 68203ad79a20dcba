#include "enforce/search/script.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace samerun {

void Script::Assign(const Script& other) {
  turns_.Truncate(other.size());
  std::ranges::copy(other.turns_, turns_.begin());
}

void Script::Note(const Decision& decision, std::uint32_t choice) {
  const Candidate& from = decision.from;
  // A thread that blocks while no other can run leaves no decision behind.
  if (turns_.empty() || turns_[size() - 1].thread != from.id) {
    turns_.PushBack({from.id, true, false, 0});
  }
  const bool at_step = decision.moment == Moment::kStep;
  if (turns_.full() || (at_step && choice == 0)) return;
  turns_[size() - 1].to_block = !at_step;
  turns_[size() - 1].steps = from.steps;
  const Candidate& next = decision.candidates[choice];
  turns_.PushBack({next.id, true, next.asleep, 0});
}

std::uint32_t Script::Choose(const Decision& decision, Place& place) const {
  const Candidate& from = decision.from;
  if (from.id != place.running) {
    if (place.started) ++place.turn;
    place.started = place.turn < size() && turns_[place.turn].thread == from.id;
  }
  if (place.started) {
    const Turn& turn = turns_[place.turn];
    place.running = from.id;
    if (decision.moment == Moment::kStep && (turn.to_block || from.steps < turn.steps)) return 0;
    ++place.turn;
  }
  for (; place.turn < size(); ++place.turn) {
    const Turn& turn = turns_[place.turn];
    const auto next = std::ranges::find(decision.candidates, turn.thread, &Candidate::id);
    if (next == decision.candidates.end() || (next->asleep && !turn.early) ||
        (!turn.to_block && next->steps >= turn.steps)) {
      continue;
    }
    place = {place.turn, true, turn.thread};
    return next - decision.candidates.begin();
  }
  place = {place.turn, false, decision.candidates[0].id};
  return 0;
}

void Script::Erase(std::uint32_t first, std::uint32_t count) {
  count = std::min(count, size() - first);
  std::copy(turns_.begin() + first + count, turns_.end(), turns_.begin() + first);
  turns_.Truncate(size() - count);
}

void Script::Merge(std::uint32_t first, std::uint32_t count, bool early) {
  const std::uint32_t end = std::min(first + count, size());
  std::array<Turn*, kTrackedThreads> kept{};
  for (Turn& turn : std::span(turns_.begin() + first, end - first)) {
    Turn*& earlier = kept[TrackOf(turn.thread)];
    if (earlier == nullptr || earlier->thread != turn.thread) {
      earlier = &turn;
    } else if (early) {
      *earlier = {turn.thread, turn.to_block, earlier->early, turn.steps};
      turn.thread = ThreadId::kNone;
    } else {
      std::exchange(earlier, &turn)->thread = ThreadId::kNone;
    }
  }
  turns_.EraseIf([](const Turn& turn) { return turn.thread == ThreadId::kNone; });
}

void Script::Skip(std::uint32_t at) {
  const ThreadId thread = turns_[at].thread;
  std::uint64_t start = 0;
  for (std::uint32_t i = 0; i < at; ++i) {
    if (turns_[i].thread == thread) start = turns_[i].steps;
  }
  const std::uint64_t length = turns_[at].steps - std::min(start, turns_[at].steps);
  Erase(at, 1);
  for (std::uint32_t i = at; i < size(); ++i) {
    if (turns_[i].thread == thread) turns_[i].steps -= std::min(length, turns_[i].steps);
  }
}

void Script::Simplify(Random& random) {
  if (turns_.empty()) return;
  const std::uint32_t at = random.Below(size());
  Turn& turn = turns_[at];
  const ThreadId thread = turn.thread;
  Turn* const later = std::ranges::find(&turn + 1, turns_.end(), thread, &Turn::thread);
  // A stretch of any length, short ones as often as long ones.
  const std::uint32_t count = 3 + random.Below(2U << random.Below(std::bit_width(size())));
  const std::uint32_t start = at - std::min(at, count / 2);
  // An edit with several cases is drawn more often.
  switch (random.Below(18)) {
    case 0:  // The default rule does the rest.
      return Erase(at, size());
    case 1:
      return Erase(at, 1 + random.Below(size() - at));
    case 2:  // The thread runs only when the default rule picks it.
      return turns_.EraseIf([thread](const Turn& other) { return other.thread == thread; });
    case 3:  // The turn is not preempted.
      turn.to_block = true;
      turn.early = turn.early && random.OneIn(2);
      return;
    case 4:
      if (at + 1 < size()) std::swap(turn, turns_[at + 1]);
      return;
    case 5:
    case 6:
    case 7:
      // The thread takes its next turn right away.
      if (later == turns_.end()) return Erase(at, 1);
      turn = {thread, later->to_block, turn.early, later->steps};
      return Erase(later - turns_.begin(), 1);
    case 8:
    case 9:
      return Erase(at, 1);
    case 10:
    case 11:
    case 12:
      return Skip(at);
    case 13:
    case 14:  // No turn of the stretch is preempted.
      for (std::uint32_t i = start; i < std::min(start + count, size()); ++i)
        turns_[i].to_block = true;
      return;
    default:
      return Merge(start, count, random.OneIn(2));
  }
}

}  // namespace samerun
