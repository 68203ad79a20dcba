#include "supervisor/gdb/timeline.h"

#include <algorithm>

#include "schedstore/support/error.h"

namespace samerun {
namespace {

// One step back is mostly followed by more, so a long way has a checkpoint this near its end.
constexpr std::uint64_t kRunUpStretches = 2048;
constexpr std::uint64_t kRunUpHits = 128;
constexpr std::uint64_t kStepBackRoom = 64;  // Stretches.

}  // namespace

Timeline::Timeline(Machine& machine, std::string keep_beside)
    : machine_(machine), keep_beside_(std::move(keep_beside)) {
  BeginHistory();
}

void Timeline::BeginHistory() {
  checkpoints_.Clear();
  kept_time_ = time_ = 0;
  while (!checkpoints_.Add(machine_, time_)) {
    if (machine_.ending()) {
      throw UserError(Cause{"the process shares its memory with another until it ends"},
                      Remedy{"choose another with --process"});
    }
    machine_.Run({.stretch = {.point = 0}});
  }
  machine_.TakeExec();
  if (!keep_beside_.empty()) files_.emplace(machine_, keep_beside_);
}

Stop Timeline::Move(Goal goal, bool step) {
  const std::int64_t start = MonotonicNow();
  goal.patience = std::max(checkpoints_.spacing() - (time_ - kept_time_), kWorthKeeping);
  const Stop stop = step ? machine_.Step(goal) : machine_.Run(goal);
  time_ += MonotonicNow() - start;
  return stop;
}

void Timeline::Keep(std::int64_t after) {
  if (time_ - kept_time_ < std::max(after, checkpoints_.cost())) return;
  checkpoints_.Add(machine_, time_);
  kept_time_ = time_;
  if (files_) files_->Offer(time_);
}

// Makes a checkpoint of an earlier session's, if one is a shortcut. That moves the machine.
void Timeline::Recall(std::uint64_t from, std::uint64_t StoredCheckpoint::*field,
                      std::uint64_t limit) {
  const StoredCheckpoint* stored = files_ ? files_->Shortcut(from, field, limit) : nullptr;
  if (stored == nullptr) return;
  if (files_->Load(*stored, *checkpoints_.first().saved)) {
    kept_time_ = time_ = stored->time;
    checkpoints_.Add(machine_, time_);
  } else {
    machine_.Load(*checkpoints_.first().saved);
    kept_time_ = time_ = 0;
  }
}

std::optional<Position> Timeline::CheckpointBefore(const Position& to) {
  const Checkpoint* start = checkpoints_.Before(to, true);
  if (start == nullptr) return std::nullopt;
  Recall(start->position().stretch, &StoredCheckpoint::stretch, to.stretch);
  return checkpoints_.Before(to, true)->position();
}

Event Timeline::Forward(Goal goal, bool step) {
  goal.interruptible = true;
  for (;; step = false) {
    const Position from = step ? Position{} : here();
    const std::int64_t start = time_;
    const Stop stop = Move(goal, step);
    if (stop.lost) NameInterruption(from, time_ - start);
    if (machine_.TakeExec() && !machine_.ending()) {
      BeginHistory();
      return {Event::kExec};
    }
    Keep(checkpoints_.spacing());
    if (stop.access) return {Event::kTrap, stop.access->thread, stop.access->trigger};
    if (machine_.ending()) return {Event::kEnding};
    const ThreadId running = machine_.running();
    if (const auto trigger = machine_.BreakpointHere(goal)) return {Event::kTrap, {}, *trigger};
    if (running != ThreadId::kNone && (running == goal.stretch.thread || goal.stretch.pid != 0))
      return {Event::kArrived};
    if (machine_.state().admissions >= goal.stretch.window) return {Event::kArrived};
    if (running != ThreadId::kNone && stop.signal != 0 &&
        (goal.stretch.handlers & SignalBit(stop.signal)) != 0) {
      return {.kind = Event::kSignal, .signal = stop.signal};
    }
    if (machine_.interrupted()) return {Event::kInterrupt};
  }
}

// The thread is in a long stretch. Runs there again for as long, counting the instruction it is at.
void Timeline::NameInterruption(const Position& from, std::int64_t duration) {
  const Trigger trigger = BreakpointAt(machine_.holder(), machine_.pc());
  const std::uint64_t stretch = here().stretch;
  machine_.Divert();
  Seek(stretch == from.stretch ? from : Position{stretch});
  for (const std::int64_t end = time_ + duration; time_ < end && here().stretch == stretch;) {
    Move({.stretch = {.point = 0}, .hop = Hop{trigger, kNoLimit}}, false);
    Keep(checkpoints_.spacing());
  }
}

Event Timeline::Continue(const Traps& traps, SignalSet handlers) {
  return Forward({.stretch = {.handlers = handlers}, .traps = traps}, false);
}

Event Timeline::Step(ThreadId thread, const Traps& traps) {
  return Forward({.stretch = {.thread = thread}, .traps = traps}, machine_.running() == thread);
}

Event Timeline::GoToWindow(std::uint64_t window) {
  Recall(checkpoints_.BeforeWindow(window).position().stretch, &StoredCheckpoint::window, window);
  const Event event = ArriveAtWindow(window);
  if (event.kind == Event::kArrived) PrepareStepBack();
  return event;
}

// A window starts in a thread that last ran some time ago. This takes a checkpoint there.
void Timeline::PrepareStepBack() {
  const Position position = here();
  const std::uint64_t parked = machine_.StretchAfter(machine_.running());
  if (!position.path.empty() || parked <= beginning().stretch + kStepBackRoom) {
    return;
  }
  Keep();
  Seek({parked - kStepBackRoom});
  Keep();
  Seek(position);
}

Event Timeline::ArriveAtWindow(std::uint64_t window) {
  const Position start = checkpoints_.BeforeWindow(window).position();
  if (machine_.state().admissions >= window || !Leads(start, here())) Seek(start);
  if (machine_.ending()) return {Event::kEnding};
  Event event{Event::kArrived};
  if (machine_.state().admissions < window) event = Forward({.stretch = {.window = window}}, false);
  if (event.kind != Event::kArrived || machine_.running() != ThreadId::kNone) return event;
  return Forward({.stretch = {.pid = machine_.pid()}}, false);
}

void Timeline::Divert() {
  if (machine_.diverted()) return;
  Keep();
  diverted_at_ = here();
  machine_.Divert();
}

void Timeline::Rejoin() {
  if (machine_.diverted()) Seek(diverted_at_);
}

void Timeline::Seek(Position to) {
  Recall(checkpoints_.Before(to)->position().stretch, &StoredCheckpoint::stretch, to.stretch);
  const Checkpoint& start = *checkpoints_.Before(to);
  if (machine_.diverted() || !Leads(here(), to) || !Leads(start.position(), here())) {
    machine_.Load(*start.saved);
    kept_time_ = time_ = start.time;
  }
  if (const auto hops = HopsBetween(here(), to);
      !hops.empty() && hops.back().count > 2 * kRunUpHits) {
    Follow(to.Less(kRunUpHits));
    Keep();
  }
  Follow(to);
}

bool Timeline::Follow(const Position& to, Goal goal, const Visitor& visit) {
  const auto check = [](bool on_the_way) {
    if (!on_the_way) throw std::runtime_error("the replay went another way when it was run again");
  };
  while (here().stretch < to.stretch) {
    check(!machine_.ending());
    const bool far = to.stretch - here().stretch > 2 * kRunUpStretches;
    goal.stretch.point = to.stretch - (far ? kRunUpStretches : 0);
    const Stop stop = Move(goal, false);
    const bool at_run_up = far && here().stretch >= goal.stretch.point;
    if (here().path.empty()) Keep(at_run_up ? kWorthKeeping : checkpoints_.spacing());
    if (visit && !visit(stop, here().stretch >= to.stretch && to.path.empty())) return false;
  }
  goal.stretch.point = to.stretch + 1;
  Position name = here();
  const std::vector<Hop> hops = HopsBetween(name, to);
  for (const Hop& hop : hops) {
    for (std::uint64_t left = hop.count; left > 0;) {
      goal.hop = {hop.trigger, left};
      const Stop stop = Move(goal, hop.trigger.kind == Trigger::kStep);
      check(here().stretch == to.stretch);
      left -= stop.progress;
      name.Append({hop.trigger, stop.progress});
      if (stop.on_hop) {
        machine_.Rename(name);
        Keep(checkpoints_.spacing());
      }
      if (visit && !visit(stop, left == 0 && &hop == &hops.back())) return false;
    }
  }
  return true;
}

}  // namespace samerun
