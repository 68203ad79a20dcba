// Matches requests and windows to schedules, learns what is new, and counts reuse.
// Pure logic. All-zero memory is a matcher that knows nothing.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "schedstore/format/schedule.h"
#include "windowing/path_trie.h"
#include "windowing/precondition.h"

namespace samerun {

enum class Miss : std::uint8_t { kNone, kNewPath, kNotApproved, kBanned, kLeftOrder, kPreempted };
inline constexpr std::array kMissNames{"none",   "new_path",   "not_approved",
                                       "banned", "left_order", "preempted"};

// One thread's place on its path.
struct Cursor {
  enum class Following : std::uint8_t { kNothing, kProgram, kRequest };
  Following following;
  Miss miss;
  bool lost;  // Off the trie and unable to learn.
  std::uint32_t last_entry;
  NodeId node;
  std::uint64_t window;
  RequestInput input;
};

struct RequestSchedule {
  ScheduleId id;
  Standing standing;
  Precondition precondition;
  std::uint64_t hits;  // In this run.
  bool has_example;
  RequestInput example;  // A request of this run for which the precondition holds.
};

struct ReuseCounts {
  std::uint64_t requests;
  std::uint64_t requests_reused;
  std::uint64_t requests_predicted;  // The precondition of the schedule they followed held.
  std::uint64_t windows;             // Those in which a request began.
  std::uint64_t windows_missed;
  std::uint64_t window_orders;  // Distinct sequences of paths within one window.
  std::array<std::uint64_t, kMissNames.size()> misses;
};

class Matcher {
 public:
  struct Options {
    bool frozen;
    bool approved_only;
  };

  // Loading, before the guest starts.
  void Configure(const Options& options) { options_ = options; }
  void AddEdge(const Edge& edge) { trie_.Add(edge, 0); }
  RequestSchedule* AddSchedule(ScheduleId id, Standing standing, const Precondition& precondition);

  void OpenWindow();
  // From now on the guest is a server, and only requests have paths.
  void StartServing();

  void BeginThread(Cursor& cursor) const;
  void BeginRequest(Cursor& cursor);
  // `head` is the start of `length` more bytes of the request.
  static void AddInput(Cursor& cursor, std::span<const std::uint8_t> head, std::uint64_t length);
  void EndRequest(Cursor& cursor);

  void Follow(Cursor& cursor, const Step& step, std::uint64_t key) {
    if (cursor.following == Cursor::Following::kNothing || cursor.lost) return;
    const PathTrie::Entry* entry = trie_.Walk(cursor.last_entry, cursor.node, key);
    if (entry != nullptr && entry->born < cursor.window) {
      cursor.node = entry->edge.to;
    } else {
      Leave(cursor, step);
    }
  }

  // The thread's place in the order came from the watchdog, and not from a schedule.
  void NotePreempted(Cursor& cursor) {
    if (cursor.miss == Miss::kNone) cursor.miss = Miss::kPreempted;
    if (!serving_) MissProgram(Miss::kPreempted);
  }
  void MissProgram(Miss miss) {
    if (program_miss_ == Miss::kNone) program_miss_ = miss;
  }

  bool serving() const { return serving_; }
  // Why a guest that serves no clients is not reusing its schedule, if it is not.
  Miss program_miss() const { return program_miss_; }
  // Edges before this index were learned before the guest turned out to be a server.
  std::uint32_t first_request_edge() const { return first_request_edge_; }
  const ReuseCounts& counts() const { return counts_; }
  const PathTrie& trie() const { return trie_; }
  std::span<const RequestSchedule> schedules() const {
    return {schedules_.data(), std::min(schedule_count_, kMaxSchedules)};
  }

 private:
  static constexpr std::uint32_t kRecentWindows = 4096;
  static constexpr std::uint32_t kOrderSlots = 1 << 17;

  void Leave(Cursor& cursor, const Step& step);
  RequestSchedule* Named(ScheduleId id);
  RequestSchedule* ScheduleOf(const PathTrie::Entry& end);
  RequestSchedule* ScheduleForNewPath(const Cursor& cursor);
  void Refine(RequestSchedule& schedule, const RequestInput& input);
  void CountWindowOrder();

  Options options_;
  bool serving_;
  bool window_counted_;
  Miss program_miss_;
  std::uint32_t first_request_edge_;
  std::uint32_t schedule_count_;
  std::uint64_t window_;
  std::uint64_t window_order_;
  ReuseCounts counts_;
  std::array<RequestSchedule, kMaxSchedules> schedules_;
  std::array<std::uint64_t, kRecentWindows> missed_windows_;
  std::array<std::uint32_t, kOrderSlots> seen_orders_;
  PathTrie trie_;
};

}  // namespace samerun
