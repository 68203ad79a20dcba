#include "enforce/search/searcher.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "enforce/search/commuting.h"

namespace samerun {
namespace {

// One run in so many is the model for those that follow it.
constexpr std::uint64_t kRunsPerModel = 32;

// After so many, the default rule finishes a sampled run, which would else be too long to store.
constexpr std::uint32_t kMostPreemptions = Script::kMaxTurns / 4;

void Copy(std::span<const Departure> from, FixedVector<Departure, kMaxDepartures>& to) {
  to.Truncate(from.size());
  std::ranges::copy(from, to.begin());
}

}  // namespace

void NoteOrder(OrderSketch& sketch, std::uint64_t digest) {
  std::uint8_t& rank = sketch[digest % sketch.size()];
  rank = std::max<int>(rank, std::countl_zero(digest | sketch.size()) + 1);
}

Searcher::Begun Searcher::BeginRun(Frontier& frontier, std::uint32_t worker) {
  if (done) return Begun::kDone;
  if (runs == 0) random_.Seed(task.seed);
  decisions_ = digest_ = preemptions_ = 0;
  is_novel_ = learning_ = false;
  variety_ = 0;
  moves_ = {};
  last_keys_ = {};
  place_ = {};
  noted_.Clear();
  if (exhaustive()) {
    const Frontier::Taken taken = frontier.Take(worker, node_);
    if (taken == Frontier::Taken::kWait) return Begun::kWait;
    done = taken == Frontier::Taken::kNothingLeft;
    if (done) return Begun::kDone;
    if (!PlanNode(frontier)) frontier.NoteGap();
  } else if (task.kind == Task::kFollow || task.kind == Task::kShrink) {
    edited_.Assign(kept.script);
    if (task.kind == Task::kShrink && runs == 0) {
      edited_.Clear();  // With its points, the default rule may fail too.
    } else if (task.kind == Task::kShrink) {
      do {
        edited_.Simplify(random_);
      } while (random_.OneIn(3));
    }
  } else {
    PlanSample();
  }
  running = true;
  return Begun::kRun;
}

void Searcher::PlanSample() {
  learning_ = runs % kRunsPerModel == 0;
  if (learning_) seen_.Truncate(0);
  // Until a run has shown its length, any length is a guess.
  const std::uint32_t length = runs == 0 ? 1024 : length_;
  const bool needs_model = task.strategy == Strategy::kUniform;
  sampler_.Plan(learning_ && (runs == 0 || needs_model) ? Strategy::kWalk : task.strategy,
                random_.Next(), {seen_, length, task.targets});
  if (guided()) guide.BeginRun(random_, !learning_ && !random_.OneIn(4));
  if (task.kind == Task::kSurvey) survey.PushBack({});
}

bool Searcher::PlanNode(const Frontier& frontier) {
  chain_.Truncate(0);
  for (std::uint32_t node = node_; node != 0; node = frontier[node].parent) {
    if (!chain_.PushBack(node)) return false;
  }
  return true;
}

bool Searcher::WantsState(const Decision& decision) const {
  return exhaustive() && chain_.empty() && decision.candidates.size() > 1 &&
         (task.unreduced || decision.moment != Moment::kStep ||
          !(Commutes(decision.from.operation) || would_wait[0]));
}

std::uint32_t Searcher::ChooseExhaustively(const Decision& decision, std::uint64_t state,
                                           Frontier& frontier) {
  const std::span<const Candidate> candidates = decision.candidates;
  if (!chain_.empty()) {
    const Frontier::Node& node = frontier[chain_[chain_.size() - 1]];
    if (node.decision != decisions_) return 0;
    const auto chosen = std::ranges::find(candidates, node.thread, &Candidate::id);
    if (chosen == candidates.end()) return kAbandon;
    chain_.Truncate(chain_.size() - 1);
    return chosen - candidates.begin();
  }
  if (!WantsState(decision)) return 0;
  if (state != 0 && !frontier.Visit(state)) return kAbandon;
  if (candidates.size() == kMaxCandidates) frontier.NoteGap();
  for (std::uint32_t i = 1; i < candidates.size(); ++i) {
    // It would only hand the lane on to another candidate.
    if (would_wait[i] && !task.unreduced) continue;
    frontier.Add({node_, static_cast<std::uint32_t>(decisions_), candidates[i].id, 0},
                 Preempts(decision, i));
  }
  return 0;
}

bool Searcher::Insert(Bits& bits, std::uint64_t hash) {
  std::uint64_t& word = bits[hash / 64 % bits.size()];
  const std::uint64_t bit = std::uint64_t{1} << hash % 64;
  return (std::exchange(word, word | bit) & bit) == 0;
}

bool Searcher::MayConflict(const Candidate& step, bool alone) {
  if (step.operation != Operation::kAccess || step.location == 0) return true;
  if (alone) return false;
  const std::uint64_t word = Mix(0, step.location / 8);
  const std::uint64_t mark = word + runs.load(std::memory_order_relaxed);
  Use& use = uses_[word % uses_.size()];
  if (use.mark != mark) use = {mark, step.id, false};
  use.written = use.written || !step.only_reads;
  if (use.thread != step.id) use.thread = ThreadId::kNone;
  if (use.written && use.thread == ThreadId::kNone) Insert(contended_, word);
  return (contended_[word / 64 % contended_.size()] >> word % 64 & 1) != 0;
}

void Searcher::NoteStep(const Candidate& step, bool alone) {
  const std::uint64_t move = Mix(std::exchange(last_keys_[TrackOf(step.id)], step.key), step.key);
  if (Insert(known_moves_, move)) is_novel_ = true;
  if (Insert(moves_, move + TrackOf(step.id))) ++variety_;
  if (task.kind == Task::kSurvey) {
    survey.PushBack({step.id, step.operation, alone, step.key, step.location});
  }
}

std::uint32_t Searcher::Sample(const Decision& decision, bool alone) {
  if (preemptions_ >= kMostPreemptions) return 0;
  if (guide.leading()) return guide.Lead(decision);
  if (decision.moment == Moment::kStep) {
    // The table cannot see what memcpy or the kernel touches, so some runs do without it.
    if (!MayConflict(decision.from, alone) && runs / kRunsPerModel % 8 != 0) return 0;
    if (learning_ && !alone) seen_.PushBack(SeenStepOf(decision.from));
  }
  return sampler_.Choose(decision);
}

std::uint32_t Searcher::Choose(const Decision& decision, bool alone, std::uint64_t state,
                               Frontier& frontier) {
  if (++decisions_ > task.step_limit) return kHung;
  if (decision.moment == Moment::kStep) NoteStep(decision.from, alone);
  const bool scripted = task.kind == Task::kFollow || task.kind == Task::kShrink;
  const std::uint32_t choice = scripted       ? edited_.Choose(decision, place_)
                               : exhaustive() ? ChooseExhaustively(decision, state, frontier)
                                              : Sample(decision, alone);
  if (choice == kAbandon) return choice;
  const Candidate& chosen = decision.candidates[choice];
  digest_ = Mix(digest_, chosen.key + static_cast<std::uint64_t>(chosen.id));
  if (Preempts(decision, choice)) ++preemptions_;
  noted_.Note(decision, choice);
  if (guided()) guide.NoteChoice(decision, choice, random_);
  return choice;
}

void Searcher::Keep(const Ending& ending, std::span<const Departure> departures) {
  kept.ending = ending;
  if (task.kind == Task::kSearch) {
    kept.strategy = exhaustive() ? Strategy::kExhaustive : sampler_.strategy();
  }
  kept.preemptions = preemptions_;
  kept.decisions = decisions_;
  kept.digest = digest_;
  Copy(departures, kept.departures);
  kept.script.Assign(noted_);
  found = true;
}

void Searcher::JudgeShrunk(const Ending& ending, std::span<const Departure> departures) {
  const std::tuple cost{preemptions_, departures.size(), decisions_};
  const std::tuple best{kept.preemptions, std::size_t{kept.departures.size()}, kept.decisions};
  const bool matches = ending.Matches(kept.ending);
  fruitless_ = matches && cost < best ? 0 : fruitless_ + 1;
  // Runs that are no worse are taken too, since a better one may be only two edits away.
  if (matches &&
      std::pair(preemptions_, departures.size()) <=
          std::pair(kept.preemptions, std::size_t{kept.departures.size()}) &&
      decisions_ <= kept.decisions + (cost < best ? task.step_limit : 0)) {
    Keep(ending, departures);
  }
  done = fruitless_ >= task.quota + 16UL * kept.script.size() || kept.departures.empty();
}

void Searcher::EndRun(const Ending& ending, std::span<const Departure> departures,
                      Frontier& frontier) {
  running = false;
  ++runs;
  guide.EndRun();
  NoteOrder(orders, digest_);
  if (learning_) length_ = std::min<std::uint64_t>(sampler_.decisions(), UINT32_MAX);
  if (task.kind == Task::kShrink) return JudgeShrunk(ending, departures);
  const bool wanted = task.kind == Task::kSearch && ending.kind != Ending::kAbandoned &&
                      ending.Matches(task.ending) == task.wants_match;
  if (wanted || task.kind == Task::kFollow) {
    Keep(ending, departures);
  } else if (ending.kind != Ending::kHang || ending.code == Ending::kSteps) {
    if (is_novel_) Copy(departures, novel);
    if (variety_ > most_variety_) Copy(departures, richest);
    most_variety_ = std::max(most_variety_, variety_);
  }
  if (exhaustive()) {
    if (!chain_.empty() || (ending.kind == Ending::kHang && !wanted)) frontier.NoteGap();
    // A find leaves its level open, so that no other worker goes on to more preemptions.
    if (!wanted) frontier.Finish();
  }
  // A survey does not wait for one such run after another.
  const bool stalled =
      task.kind == Task::kSurvey && ending.kind == Ending::kHang && ending.code != Ending::kSteps;
  done = wanted || stalled || runs >= task.quota || survey.full();
}

}  // namespace samerun
