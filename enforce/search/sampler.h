// The policies that draw a schedule at random. Each gives threads priorities and runs the highest;
// they differ in when a priority changes, and in who is held back.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "enforce/search/decision.h"

namespace samerun {

enum class Strategy : std::uint8_t {
  kPortfolio,   // One of the next five for each run.
  kWalk,        // A thread may get a new priority after any step.
  kPct,         // A few steps, drawn from the whole run, send their thread to the back.
  kUniform,     // The steps on some locations come in an order that is drawn uniformly.
  kTiles,       // Threads are switched only within a few tiles of their steps.
  kSites,       // Threads are sent to the back when they reach one of a few sites.
  kExhaustive,  // No sampling: see frontier.h.
};
inline constexpr std::array kStrategyNames{"portfolio", "walk",  "pct",       "uniform",
                                           "tiles",     "sites", "exhaustive"};

// A step of an earlier run, from which a sampler estimates what the next run will do.
struct SeenStep {
  ThreadId thread;
  std::uint64_t key;
  std::uint64_t location;  // 0 unless its order against other threads' steps there can matter.
  bool only_reads;
};
SeenStep SeenStepOf(const Candidate& step);

class Sampler {
 public:
  struct Knowledge {
    std::span<const SeenStep> steps;         // May be empty.
    std::uint32_t length;                    // How many steps to plan for.
    std::span<const std::uint64_t> targets;  // Keys of steps that kSites should favour.
  };

  // The choices that follow are a function of these arguments and of the decisions.
  void Plan(Strategy strategy, std::uint64_t seed, const Knowledge& knowledge);
  std::uint32_t Choose(const Decision& decision);

  Strategy strategy() const { return strategy_; }
  std::uint64_t decisions() const { return decisions_; }

 private:
  static constexpr std::uint32_t kMaxMarks = 8;

  struct Track {
    std::int64_t priority;    // 0 until it is drawn; negative once the thread was sent back.
    std::uint32_t remaining;  // kUniform: chosen steps that it is expected to take yet.
    std::uint32_t counted;    // kUniform: the number of its last chosen step.
  };

  void PlanUniform(std::span<const SeenStep> steps);
  void PlanSites(const Knowledge& knowledge);
  std::uint32_t ChooseBeforeGate(const Decision& decision);
  void Update(const Decision& decision);
  void Redraw(ThreadId id);
  void SendBack(ThreadId id) { tracks_[TrackOf(id)].priority = --lowest_; }
  bool IsMarked(std::uint64_t value) const;
  bool InChosenTile(const Candidate& step) const;
  bool IsChosen(std::uint64_t location) const;
  bool IsOrdered(const Candidate& candidate) const;
  void DrawIntended();
  bool DrawAmongHeld(std::span<const Candidate> candidates);
  // The size of `candidates` if all are held back.
  std::uint32_t Highest(std::span<const Candidate> candidates);
  std::uint32_t ChooseUniformly(const Decision& decision);

  Random random_;
  Strategy strategy_;
  bool wakes_sleepers_;
  std::uint32_t redraw_odds_;  // A step redraws its thread's priority once in so many; 0: never.
  std::uint32_t patience_;     // A thread that takes so many steps in a row may be spinning.
  std::uint32_t streak_;
  std::uint32_t stalled_;  // kUniform: decisions since the last chosen step.
  std::uint64_t decisions_;
  std::uint64_t fair_from_;  // From this decision on, nobody is kept waiting.
  std::int64_t lowest_;
  ThreadId last_;
  // Some runs begin by bringing every thread up to its first write of this location.
  std::uint64_t gate_;

  // Decision numbers for kPct, keys for kSites, locations for kUniform.
  std::array<std::uint64_t, kMaxMarks> marks_;
  std::uint32_t mark_count_;
  // Besides those, one value in `share_` counts as marked; 0: none.
  std::uint32_t share_;
  std::uint64_t salt_;
  std::uint32_t tile_size_;
  std::uint32_t delay_odds_;
  std::uint32_t intended_;  // kUniform: the track that takes the next chosen step.
  std::uint32_t track_end_;
  std::array<Track, kTrackedThreads> tracks_;
};

// A sampler for a run of unknown length, which it cuts into episodes with a plan each.
class Chaos {
 public:
  // A server's start-up lasts until it first waits for clients.
  enum class Span : std::uint8_t { kNever, kAlways, kStartUp, kServing };

  void Start(Span span, std::uint64_t seed, Strategy strategy = Strategy::kPortfolio);
  bool Covers(bool serving) const {
    return span_ == Span::kAlways || span_ == (serving ? Span::kServing : Span::kStartUp);
  }
  std::uint32_t Choose(const Decision& decision);

 private:
  Span span_;
  Strategy strategy_;
  std::uint32_t left_;  // Decisions, in this episode.
  Random random_;
  Sampler sampler_;
};

}  // namespace samerun
