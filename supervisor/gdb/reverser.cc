#include "supervisor/gdb/reverser.h"

#include <climits>
#include <functional>

namespace samerun {
namespace {

// After so many ptrace stops, a search splits its interval and looks at the later part first.
constexpr int kStopsPerScan = 64;
constexpr int kFirstSteps = 128;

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

// Runs on to `to`, and notes the last of the goal's traps on the way.
Reverser::Scanned Reverser::Scan(const Position& to, const Goal& goal, int budget) {
  std::optional<Sighting> last;
  const auto note_breakpoint = [&] {
    const std::optional<Trigger> trigger = machine_.BreakpointHere(goal);
    if (trigger) last = {here(), *trigger};
    if (trigger && trigger->is_hardware()) --budget;
  };
  if (here() != to) note_breakpoint();
  const bool complete = timeline_.Follow(to, goal, [&](const Stop& stop, bool arrived) {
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

std::optional<Sighting> Reverser::Search(const Position& from, const Position& to,
                                         const Goal& goal) {
  timeline_.Seek(from);
  if (const Scanned scanned = Scan(to, goal, kStopsPerScan); scanned.complete) return scanned.last;
  std::optional<Position> middle = Between(from, to, here().stretch);
  Position end = to;
  if (!middle) {
    middle = Approach(LastTrigger(to), kFirstSteps).position;
    end = Next(*middle, LastTrigger(to));
  }
  timeline_.Seek(*middle);
  timeline_.Keep();
  const std::optional<Sighting> later = Search(*middle, end, goal);
  return later ? later : Search(from, *middle, goal);
}

// The last trap before here, from the stretch `since` on. Leaves the machine anywhere before here.
std::optional<Sighting> Reverser::FindLast(const Traps& traps, std::uint64_t since) {
  for (Position to = here(); !traps.empty() && to.stretch >= since;) {
    const std::optional<Position> start = timeline_.CheckpointBefore(to);
    if (!start) break;
    const Position& from = *start;
    if (auto sighting = Search(from, to, {.traps = traps, .logs = true})) {
      return sighting->position.stretch >= since ? sighting : std::nullopt;
    }
    if (machine_.interrupted()) {
      timeline_.Seek(from);
      break;
    }
    to = from;
  }
  return std::nullopt;
}

// Finds a position from here on that is nearer to Next(here(), trigger). If a few steps do not get
// there, the thread is probably in a loop, so this takes the last pass of the instruction it is at.
Reverser::Nearer Reverser::Approach(const std::optional<Trigger>& trigger, int steps) {
  Goal goal;
  if (trigger) goal.hop = {*trigger, 1};
  const auto cheap_to_count = [this] {
    return machine_.holder().patcher().CanJump(machine_.holder(), machine_.pc());
  };
  for (int step = 0; step < steps || (step < steps + kFirstSteps && !cheap_to_count()); ++step) {
    Position before = here();
    if (timeline_.Move(goal, true).on_hop || here().stretch != before.stretch)
      return {before, true};
  }
  timeline_.Keep();
  const Goal counting{
      .traps = {BreakpointAt(machine_.holder(), machine_.pc())}, .local = true, .logs = true};
  return {Scan(Next(here(), trigger), counting, INT_MAX).last.value().position, false};
}

// One instruction before `to`, which is not the beginning.
Position Reverser::Preceding(const Position& to) {
  const std::optional<Trigger> trigger = LastTrigger(to);
  if (trigger && trigger->kind == Trigger::kStep) return to.Less(1);
  if (trigger) {
    timeline_.Seek(to.Less(1));
  } else {
    std::uint64_t stretch = to.stretch;
    do {
      timeline_.Seek({--stretch});
    } while (here().stretch >= to.stretch);
  }
  for (int steps = kFirstSteps;; steps += steps / 2) {
    timeline_.Keep();
    const auto [position, adjacent] = Approach(trigger, steps);
    if (adjacent) return position;
    timeline_.Seek(position);
  }
}

// Going backwards, a watchpoint stops before the access.
Event Reverser::Land(const Sighting& sighting) {
  timeline_.Seek(sighting.trigger.is_code() ? sighting.position : Preceding(sighting.position));
  return {Event::kTrap, sighting.thread, sighting.trigger};
}

Event Reverser::Continue(const Traps& traps) {
  if (const auto sighting = FindLast(traps, 0)) return Land(*sighting);
  if (machine_.interrupted()) return {Event::kInterrupt};
  timeline_.GoToBeginning();
  return {Event::kBeginning};
}

Event Reverser::Step(ThreadId thread, Traps traps) {
  std::erase_if(traps, std::mem_fn(&Trigger::is_code));
  do {
    Position after = here();
    if (after.path.empty() || machine_.running() != thread) {
      after = {machine_.StretchAfter(thread)};
      if (after.stretch <= timeline_.beginning().stretch) {
        return {Event::kBeginning, thread};
      }
      if (const auto sighting = FindLast(traps, after.stretch)) return Land(*sighting);
      if (machine_.interrupted()) return {Event::kInterrupt};
    }
    timeline_.Seek(Preceding(after));
  } while (machine_.running() != thread);
  if (traps.empty()) return {Event::kArrived};
  const Position position = here();
  const std::optional<Sighting> access = timeline_.Move({.traps = traps}, true).access;
  timeline_.Seek(position);
  return access ? Event{Event::kTrap, thread, access->trigger} : Event{Event::kArrived};
}

}  // namespace samerun
