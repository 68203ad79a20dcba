// One worker of a search: it plans run after run, steers each, and keeps what they show. It lives
// in memory that outlasts the guest's processes, and starts as zeros.
#pragma once

#include <sys/wait.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "enforce/search/frontier.h"
#include "enforce/search/guide.h"
#include "enforce/search/sampler.h"
#include "enforce/search/script.h"
#include "enforce/shared/containers.h"

namespace samerun {

struct Ending {
  enum Kind : std::uint8_t {
    kExit,
    kSignal,
    kDeadlock,
    kHang,
    kKernelTimer,  // The guest set one, which a virtual clock would leave behind.
    kAbandoned,    // The rest of the run could show nothing new.
  };
  // The codes of a kHang.
  enum Limit { kSteps, kTime, kMemory };

  Kind kind;
  int code;  // The exit status, the signal, or the limit that was passed.

  static constexpr Ending FromStatus(int wait_status) {
    return WIFEXITED(wait_status) ? Ending{kExit, WEXITSTATUS(wait_status)}
                                  : Ending{kSignal, WTERMSIG(wait_status)};
  }
  constexpr bool Matches(const Ending& other) const {
    return kind == other.kind && (kind == kHang || code == other.code);
  }
};

// A run, as far as it is worth keeping.
struct RunRecord {
  Ending ending;
  Strategy strategy;
  std::uint32_t preemptions;
  std::uint64_t decisions;
  std::uint64_t digest;  // Of every decision.
  FixedVector<Departure, kMaxDepartures> departures;
  Script script;
};

// A step that was taken during a survey.
struct SurveyedStep {
  ThreadId thread;  // kNone begins a run.
  Operation operation;
  bool alone;  // No other thread existed.
  std::uint64_t key;
  std::uint64_t location;
};

struct Task {
  enum Kind : std::uint8_t {
    kFollow,  // Runs the script of `kept`, and keeps that run.
    kSurvey,  // Samples runs, and lists their steps.
    kSearch,  // Until a run ends as wanted, which it keeps.
    kShrink,  // Replaces `kept` with simpler runs that end alike.
  };
  Kind kind;
  Strategy strategy;
  bool wants_match;  // A search wants a run that ends as `ending`, or else one that does not.
  Ending ending;
  bool unreduced;  // An exhaustive search does without partial-order reduction.
  std::uint64_t seed;
  std::uint64_t quota;       // Of runs; while shrinking, of runs in a row that bring nothing.
  std::uint64_t step_limit;  // A run with more decisions has hung.
  FixedVector<std::uint64_t, 256> targets;  // As in Sampler::Knowledge.
};

// A HyperLogLog sketch of the digests of runs.
using OrderSketch = std::array<std::uint8_t, 4096>;
void NoteOrder(OrderSketch& sketch, std::uint64_t digest);

class Searcher {
 public:
  static constexpr std::uint32_t kAbandon = UINT32_MAX;
  static constexpr std::uint32_t kHung = UINT32_MAX - 1;

  enum class Begun : std::uint8_t { kRun, kWait, kDone };
  Begun BeginRun(Frontier& frontier, std::uint32_t worker);
  // Whether Choose() has a use for a hash of the guest's state.
  bool WantsState(const Decision& decision) const;
  // An index into the candidates, kAbandon or kHung. `state` is 0 if it is not known.
  std::uint32_t Choose(const Decision& decision, bool alone, std::uint64_t state,
                       Frontier& frontier);
  void EndRun(const Ending& ending, std::span<const Departure> departures, Frontier& frontier);

  bool exhaustive() const {
    return task.kind == Task::kSearch && task.strategy == Strategy::kExhaustive;
  }

  bool guided() const {
    return task.kind == Task::kSearch && task.strategy == Strategy::kPortfolio;
  }

  Task task;
  Guide guide;
  // For an exhaustive search to consult: which candidates are about to wait for a mutex.
  std::array<bool, kMaxCandidates> would_wait;
  std::atomic<bool> running;
  std::atomic<bool> done;
  bool found;          // `kept` holds what the task was after.
  bool saw_giving_up;  // A call that may give up can tell when exactly a lock is released.
  std::atomic<std::uint64_t> runs;  // That have ended.
  RunRecord kept;
  // The runs in which to look for conflicts: the last one in which a thread went from one site to
  // another as none had before, and the one whose threads did so in the most ways.
  FixedVector<Departure, kMaxDepartures> novel;
  FixedVector<Departure, kMaxDepartures> richest;
  FixedVector<SurveyedStep, 1 << 18> survey;
  OrderSketch orders;

 private:
  static constexpr std::uint32_t kMaxSeen = 1 << 14;
  static constexpr std::uint32_t kMaxDepth = 1 << 14;

  // A set of hashes, which may take one for another.
  using Bits = std::array<std::uint64_t, 256>;
  static bool Insert(Bits& bits, std::uint64_t hash);

  // The last use of a word of memory. A later word may take its place.
  struct Use {
    std::uint64_t mark;  // Of the word and the run.
    ThreadId thread;
    bool written;
  };

  // False for an access to memory over which no run has seen two threads conflict.
  bool MayConflict(const Candidate& step, bool alone);
  void PlanSample();
  std::uint32_t Sample(const Decision& decision, bool alone);
  bool PlanNode(const Frontier& frontier);
  std::uint32_t ChooseExhaustively(const Decision& decision, std::uint64_t state,
                                   Frontier& frontier);
  void NoteStep(const Candidate& step, bool alone);
  void Keep(const Ending& ending, std::span<const Departure> departures);
  void JudgeShrunk(const Ending& ending, std::span<const Departure> departures);

  // Of the run under way.
  std::uint64_t decisions_;
  std::uint64_t digest_;
  std::uint32_t preemptions_;
  bool is_novel_;
  std::uint32_t variety_;
  Bits moves_;
  std::array<std::uint64_t, kTrackedThreads> last_keys_;
  Script::Place place_;
  Sampler sampler_;

  Random random_;
  std::uint64_t fruitless_;
  std::uint32_t node_;
  FixedVector<std::uint32_t, kMaxDepth> chain_;  // The nodes whose choices are yet to be made.
  bool learning_;                                // This run replaces `seen_`.
  std::uint32_t length_;
  FixedVector<SeenStep, kMaxSeen> seen_;
  std::uint32_t most_variety_;
  Bits known_moves_;
  Bits contended_;
  std::array<Use, 2048> uses_;
  Script edited_;
  Script noted_;
};

}  // namespace samerun
