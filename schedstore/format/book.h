// Everything known about one build of one program: what a run loads, and what it hands back.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "schedstore/format/schedule.h"

namespace samerun {

struct ModuleRecord {
  ModuleId id{};
  std::string path;
  std::string build_id;  // In hex.
};

struct Schedule {
  ScheduleId id{};
  ScheduleKind kind{};
  Standing standing{};
  std::uint64_t hits = 0;
  Precondition precondition;          // Of a request schedule.
  std::vector<Departure> departures;  // Of a program schedule, in the order they happen.
  std::vector<Site> accesses;         // The memory accesses that `departures` counts as steps.
};

// What a run needs to compute on several lanes. It is stored whole, and then stays as it is until
// a check for races finds more to order.
struct LanePlan {
  std::vector<StepCost> costs;
  std::vector<Site> exits;    // Where threads leave the turn for a long step.
  std::vector<Site> ordered;  // Racy accesses and contended atomics, sorted.
  bool checked = false;       // For races.
  // The share of the guest's time in long steps that kept other threads waiting.
  std::uint32_t parallel_permille = 0;
};

// Two instructions that used the same bytes in no order. `first` is the lesser; they may be equal.
struct KnownRace {
  Site first, second;
  std::string variable;   // Its name, or where its memory was allocated.
  bool hand_off = false;  // One of the two polls a flag that the other sets.
};

// What a check expects of other orders of a recording's critical sections.
struct Hazard {
  // A nesting is one thread's part of a cycle that no recording may have the rest of.
  enum Kind : std::uint8_t { kRace, kCycle, kNesting } kind{};
  // A race's two accesses, the lesser first. Or else, for each thread, the calls that take the lock
  // which it holds and the one which it wants.
  std::vector<Site> sites;
  // A race's variable; the lock that each thread of a cycle holds; a nesting's two locks.
  std::vector<std::string> names{};
  std::vector<Site> locks{};  // A nesting's, which are globals: held, wanted, and others held.
};

struct Book {
  ModuleRecord program;
  std::vector<ModuleRecord> modules;  // All other code that the guest mapped.
  std::vector<Edge> edges;
  std::vector<Schedule> schedules;
  std::vector<KnownSite> sites;
  std::optional<LanePlan> lane_plan{};
  // What checks for races have found. A run on one lane needs none of it.
  std::vector<KnownRace> races{};
  std::vector<Site> atomics{};        // Atomic accesses that threads contended on.
  std::vector<ScheduleId> checked{};  // The schedules that the checked recordings had.
  std::vector<Guard> guards{};
  std::vector<Hazard> hazards{};  // Only a store holds these.
};

// A program schedule is named by its content.
inline ScheduleId ProgramScheduleId(const std::vector<Departure>& departures) {
  auto id = static_cast<std::uint64_t>(kDefaultProgramSchedule);
  for (const Departure& departure : departures) {
    id = Mix(Mix(id, static_cast<std::uint64_t>(departure.from)),
             static_cast<std::uint64_t>(departure.to));
    id = Mix(Mix(Mix(id, departure.steps), departure.blocked), departure.step_key);
  }
  return ScheduleId{id};
}

}  // namespace samerun
