#include "supervisor/gdb/timeline.h"

#include <fmt/core.h>

#include <charconv>
#include <climits>
#include <cstring>
#include <filesystem>

#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/gdb/program.h"

namespace samerun {
namespace {

// A place that is likely to be wanted again is kept if it took this long to reach.
constexpr std::int64_t kWorthKeeping = 3 * kMillisecond;
// One step back is mostly followed by more, so a long way has a checkpoint this near its end.
constexpr std::uint64_t kRunUpStretches = 2048;
constexpr std::uint64_t kRunUpHits = 128;
constexpr std::uint64_t kStepBackRoom = 64;  // Stretches.
// After so many ptrace stops, a search splits its interval and looks at the later part first.
constexpr int kStopsPerScan = 64;
constexpr int kFirstSteps = 128;

bool IsNamed(Machine& machine, const std::string& name) {
  const Thread& thread = machine.state().threads[machine.state().current_slot];
  const std::filesystem::path path = Program(machine.holder()).path();
  return name == path || name == path.filename() ||
         name == std::string(thread.name.data(), strnlen(thread.name.data(), thread.name.size()));
}

void FindProcess(Machine& machine, const std::string& process) {
  int pid = 0;
  const char* const end = process.data() + process.size();
  if (std::from_chars(process.data(), end, pid).ptr != end) pid = 0;
  const State& state = machine.state();
  while (pid != 0 ? state.processes[machine.holder().slot()].pid != pid
                  : !IsNamed(machine, process)) {
    machine.Run({.stretch = {.pid = pid}});
    if (machine.ending()) {
      throw UserError(Cause{"the recording has no process " + Printable(process)},
                      Remedy{"give a pid as it was when recording, or the name of a program"});
    }
  }
}

std::optional<Trigger> LastTrigger(const Position& position) {
  return position.path.empty() ? std::nullopt : std::optional(position.path.back().trigger);
}

// Where `trigger` next fires after `from`; with none, where the stretch ends.
Position Next(const Position& from, const std::optional<Trigger>& trigger) {
  return trigger ? from.With({*trigger, 1}) : Position{from.stretch + 1};
}

// A position between two, if their names give one. The interval is busy in the stretch `busy`.
std::optional<Position> Between(const Position& from, const Position& to, std::uint64_t busy) {
  const std::uint64_t last = to.path.empty() ? to.stretch - 1 : to.stretch;
  if (busy < last) return Position{last - (last - busy) / 2};
  if (from.stretch < last) return Position{last};
  const std::vector<Hop> hops = HopsBetween(from, to);
  if (hops.size() == 1 && hops[0].count > 1) return to.Less(hops[0].count / 2);
  if (hops.size() <= 1) return std::nullopt;
  Position middle = from;
  for (std::size_t i = 0; i < hops.size() / 2; ++i) middle.Append(hops[i]);
  return middle;
}

}  // namespace

Timeline::Timeline(Machine& machine, const std::string& process, std::string keep_beside)
    : machine_(machine), keep_beside_(std::move(keep_beside)) {
  machine_.Start();
  if (!process.empty()) FindProcess(machine_, process);
  // A snapshot starts in whichever process held the turn.
  const Report& failure = machine_.progress().report;
  const auto failed = std::ranges::find(failure.threads, failure.thread, &ThreadReport::id);
  if (process.empty() && machine_.origin() && failed != failure.threads.end()) {
    FindProcess(machine_, std::to_string(failed->pid));
  }
  machine_.Focus();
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
  const Trigger trigger = Machine::BreakpointAt(machine_.holder(), machine_.pc());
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
  if (!position.path.empty() || parked <= checkpoints_.first().position().stretch + kStepBackRoom) {
    return;
  }
  Keep(kWorthKeeping);
  Seek({parked - kStepBackRoom});
  Keep(kWorthKeeping);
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
  Keep(kWorthKeeping);
  diverted_at_ = here();
  machine_.Divert();
}

void Timeline::Rejoin() {
  if (machine_.diverted()) Seek(diverted_at_);
}

// Ends in a later stretch if `to` is the start of one that has no instructions.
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
    Keep(kWorthKeeping);
  }
  Follow(to);
}

// Runs on to `to`, unless `visit` gives up on the way.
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

// Runs on to `to`, and notes the last of the goal's traps on the way.
Timeline::Scanned Timeline::Scan(const Position& to, const Goal& goal, int budget) {
  std::optional<Sighting> last;
  const auto note_breakpoint = [&] {
    const std::optional<Trigger> trigger = machine_.BreakpointHere(goal);
    if (trigger) last = {here(), *trigger};
    if (trigger && trigger->is_hardware()) --budget;
  };
  if (here() != to) note_breakpoint();
  const bool complete = Follow(to, goal, [&](const Stop& stop, bool arrived) {
    if (stop.logged) last = stop.logged;
    if (stop.access) {
      last = stop.access;
      --budget;
    }
    if (!arrived) note_breakpoint();
    return arrived || budget > 0;
  });
  return {last, complete};
}

std::optional<Sighting> Timeline::Search(const Position& from, const Position& to,
                                         const Goal& goal) {
  Seek(from);
  if (const Scanned scanned = Scan(to, goal, kStopsPerScan); scanned.complete) return scanned.last;
  std::optional<Position> middle = Between(from, to, here().stretch);
  Position end = to;
  if (!middle) {
    middle = Approach(LastTrigger(to), kFirstSteps).position;
    end = Next(*middle, LastTrigger(to));
  }
  Seek(*middle);
  Keep(kWorthKeeping);
  const std::optional<Sighting> later = Search(*middle, end, goal);
  return later ? later : Search(from, *middle, goal);
}

// The last trap before here, from the stretch `since` on. Leaves the machine anywhere before here.
std::optional<Sighting> Timeline::FindLast(const Traps& traps, std::uint64_t since) {
  for (Position to = here(); !traps.empty() && to.stretch >= since;) {
    const Checkpoint* start = checkpoints_.Before(to, true);
    if (start == nullptr) break;
    Recall(start->position().stretch, &StoredCheckpoint::stretch, to.stretch);
    const Position from = checkpoints_.Before(to, true)->position();
    if (auto sighting = Search(from, to, {.traps = traps, .logs = true})) {
      return sighting->position.stretch >= since ? sighting : std::nullopt;
    }
    if (machine_.interrupted()) {
      Seek(from);
      break;
    }
    to = from;
  }
  return std::nullopt;
}

// Finds a position from here on that is nearer to Next(here(), trigger). If a few steps do not get
// there, the thread is probably in a loop, so this takes the last pass of the instruction it is at.
Timeline::Nearer Timeline::Approach(const std::optional<Trigger>& trigger, int steps) {
  Goal goal;
  if (trigger) goal.hop = {*trigger, 1};
  const auto cheap_to_count = [this] {
    return machine_.holder().patcher().CanJump(machine_.holder(), machine_.pc());
  };
  for (int step = 0; step < steps || (step < steps + kFirstSteps && !cheap_to_count()); ++step) {
    Position before = here();
    if (Move(goal, true).on_hop || here().stretch != before.stretch) return {before, true};
  }
  Keep(kWorthKeeping);
  const Goal counting{.traps = {Machine::BreakpointAt(machine_.holder(), machine_.pc())},
                      .local = true,
                      .logs = true};
  return {Scan(Next(here(), trigger), counting, INT_MAX).last.value().position, false};
}

// One instruction before `to`, which is not the beginning.
Position Timeline::Preceding(const Position& to) {
  const std::optional<Trigger> trigger = LastTrigger(to);
  if (trigger && trigger->kind == Trigger::kStep) return to.Less(1);
  if (trigger) {
    Seek(to.Less(1));
  } else {
    std::uint64_t stretch = to.stretch;
    do {
      Seek({--stretch});
    } while (here().stretch >= to.stretch);
  }
  for (int steps = kFirstSteps;; steps += steps / 2) {
    Keep(kWorthKeeping);
    const auto [position, adjacent] = Approach(trigger, steps);
    if (adjacent) return position;
    Seek(position);
  }
}

// Going backwards, a watchpoint stops before the access.
Event Timeline::Land(const Sighting& sighting) {
  Seek(sighting.trigger.is_code() ? sighting.position : Preceding(sighting.position));
  return {Event::kTrap, sighting.thread, sighting.trigger};
}

Event Timeline::ReverseContinue(const Traps& traps) {
  if (const auto sighting = FindLast(traps, 0)) return Land(*sighting);
  if (machine_.interrupted()) return {Event::kInterrupt};
  GoToBeginning();
  return {Event::kBeginning};
}

Event Timeline::ReverseStep(ThreadId thread, Traps traps) {
  std::erase_if(traps, std::mem_fn(&Trigger::is_code));
  do {
    Position after = here();
    if (after.path.empty() || machine_.running() != thread) {
      after = {machine_.StretchAfter(thread)};
      if (after.stretch <= checkpoints_.first().position().stretch) {
        return {Event::kBeginning, thread};
      }
      if (const auto sighting = FindLast(traps, after.stretch)) return Land(*sighting);
      if (machine_.interrupted()) return {Event::kInterrupt};
    }
    Seek(Preceding(after));
  } while (machine_.running() != thread);
  if (traps.empty()) return {Event::kArrived};
  const Position position = here();
  const std::optional<Sighting> access = Move({.traps = traps}, true).access;
  Seek(position);
  return access ? Event{Event::kTrap, thread, access->trigger} : Event{Event::kArrived};
}

}  // namespace samerun
