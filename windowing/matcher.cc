#include "windowing/matcher.h"

#include <bit>

namespace samerun {

using Following = Cursor::Following;

RequestSchedule* Matcher::AddSchedule(ScheduleId id, Standing standing,
                                      const Precondition& precondition) {
  if (schedule_count_ == kMaxSchedules) return nullptr;
  schedules_[schedule_count_] = {id, standing, precondition, 0, false, {}};
  std::atomic_signal_fence(std::memory_order_release);
  return &schedules_[schedule_count_++];
}

void Matcher::OpenWindow() {
  if (window_order_ != 0) CountWindowOrder();
  window_order_ = 0;
  window_counted_ = false;
  ++window_;
}

// Exact until the table is half full, and a lower bound from then on.
void Matcher::CountWindowOrder() {
  if (counts_.window_orders == kOrderSlots / 2) return;
  const auto mark = static_cast<std::uint32_t>(window_order_ >> 32) | 1;
  std::uint32_t slot = window_order_ % kOrderSlots;
  while (seen_orders_[slot] != 0 && seen_orders_[slot] != mark) slot = (slot + 1) % kOrderSlots;
  if (seen_orders_[slot] == 0) ++counts_.window_orders;
  seen_orders_[slot] = mark;
}

void Matcher::StartServing() {
  if (serving_) return;
  first_request_edge_ = trie_.size();
  serving_ = true;
}

void Matcher::BeginThread(Cursor& cursor) const {
  cursor = {};
  if (serving_) return;
  cursor.following = Following::kProgram;
  cursor.node = NodeId::kProgramRoot;
  cursor.window = 1;  // The whole program is one request: only the store's edges count.
}

void Matcher::BeginRequest(Cursor& cursor) {
  EndRequest(cursor);
  cursor = {Following::kRequest,  Miss::kNone, false, cursor.last_entry,
            NodeId::kRequestRoot, window_,     {}};
  if (!window_counted_) ++counts_.windows;
  window_counted_ = true;
  ++counts_.requests;
}

void Matcher::AddInput(Cursor& cursor, std::span<const std::uint8_t> head, std::uint64_t length) {
  RequestInput& input = cursor.input;
  for (std::size_t i = 0; i < head.size() && input.length + i < input.head.size(); ++i) {
    input.head[input.length + i] = head[i];
  }
  input.length = std::min<std::uint64_t>(input.length + length, UINT32_MAX);
}

void Matcher::Leave(Cursor& cursor, const Step& step) {
  const bool of_program = cursor.following == Following::kProgram;
  if (of_program && serving_) {
    cursor.following = Following::kNothing;
    return;
  }
  if (of_program) MissProgram(Miss::kNewPath);
  cursor.miss = Miss::kNewPath;
  // A server's start-up looks like a program, and must leave room for its requests.
  const bool may_learn = !options_.frozen && !(of_program && trie_.size() >= kMaxEdges / 2);
  const PathTrie::Entry* entry = trie_.Find(cursor.node, KeyOf(step));
  if (entry == nullptr && may_learn) entry = trie_.Learn(cursor.node, step, window_);
  cursor.lost = entry == nullptr;
  if (entry != nullptr) cursor.node = entry->edge.to;
}

RequestSchedule* Matcher::Named(ScheduleId id) {
  for (std::uint32_t i = 0; i < schedule_count_; ++i) {
    if (schedules_[i].id == id) return &schedules_[i];
  }
  return nullptr;
}

RequestSchedule* Matcher::ScheduleOf(const PathTrie::Entry& end) {
  std::uint32_t& index = end.schedule_index;
  if (index < schedule_count_ && schedules_[index].id == end.edge.schedule)
    return &schedules_[index];
  RequestSchedule* schedule = Named(end.edge.schedule);
  if (schedule != nullptr) index = schedule - schedules_.data();
  return schedule;
}

// A new path joins the narrowest schedule whose precondition holds, or else starts its own. What
// somebody approved or banned stays as they saw it.
RequestSchedule* Matcher::ScheduleForNewPath(const Cursor& cursor) {
  RequestSchedule* best = nullptr;
  for (std::uint32_t i = 0; i < schedule_count_; ++i) {
    RequestSchedule& schedule = schedules_[i];
    if (schedule.standing == Standing::kLearned && Holds(schedule.precondition, cursor.input) &&
        (best == nullptr ||
         std::popcount(schedule.precondition.mask) > std::popcount(best->precondition.mask))) {
      best = &schedule;
    }
  }
  if (best != nullptr) return best;
  const ScheduleId id{Mix(static_cast<std::uint64_t>(cursor.node), 0)};
  RequestSchedule* known = Named(id);
  return known != nullptr ? known
                          : AddSchedule(id, Standing::kLearned, PreconditionFor(cursor.input));
}

void Matcher::Refine(RequestSchedule& schedule, const RequestInput& input) {
  if (Holds(schedule.precondition, input)) {
    ++counts_.requests_predicted;
  } else if (options_.frozen) {
    return;
  } else if (schedule.has_example) {
    schedule.precondition = Widen(schedule.precondition, schedule.example, input);
  } else {
    // The bytes behind a stored digest are unknown, so this request stands in for them.
    schedule.precondition = Widen(schedule.precondition, input, input);
  }
  schedule.example = input;
  schedule.has_example = true;
}

void Matcher::EndRequest(Cursor& cursor) {
  if (cursor.following != Following::kRequest) return;
  cursor.following = Following::kNothing;
  constexpr Step kEnd{};
  const PathTrie::Entry* end =
      cursor.lost ? nullptr : trie_.Walk(cursor.last_entry, cursor.node, KeyOf(kEnd));
  if (end == nullptr || end->born >= cursor.window) cursor.miss = Miss::kNewPath;
  if (end == nullptr && !cursor.lost && !options_.frozen && trie_.size() < kMaxEdges) {
    if (const RequestSchedule* schedule = ScheduleForNewPath(cursor)) {
      end = trie_.Learn(cursor.node, kEnd, window_, schedule->id);
    }
  }
  RequestSchedule* schedule = end == nullptr ? nullptr : ScheduleOf(*end);
  if (schedule == nullptr) {
    cursor.miss = Miss::kNewPath;
  } else {
    ++schedule->hits;
    Refine(*schedule, cursor.input);
    if (schedule->standing == Standing::kBanned) {
      cursor.miss = Miss::kBanned;
    } else if (options_.approved_only && schedule->standing != Standing::kApproved) {
      cursor.miss = Miss::kNotApproved;
    }
  }
  window_order_ = Mix(window_order_, static_cast<std::uint64_t>(cursor.node));
  if (cursor.miss == Miss::kNone) {
    ++counts_.requests_reused;
    return;
  }
  ++counts_.misses[static_cast<std::size_t>(cursor.miss)];
  std::uint64_t& missed = missed_windows_[cursor.window % kRecentWindows];
  if (missed != cursor.window && counts_.windows_missed < counts_.windows) ++counts_.windows_missed;
  missed = cursor.window;
}

}  // namespace samerun
