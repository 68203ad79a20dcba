// Checks a recording for data races.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "schedstore/format/book.h"
#include "supervisor/stacks/symbolizer.h"

namespace samerun {

struct LockReport {
  std::string name;
  bool for_reading = false;
  StackFrame taken_at;
};

struct AccessReport {
  Site site;
  ThreadId thread{};
  bool writes = false;
  std::uint64_t size = 0;  // 0 for a call or a repeated instruction.
  std::vector<StackFrame> stack;
  std::vector<LockReport> locks;
  std::uint64_t point = 0;  // How many the guest had passed.
};

// All races between two instructions, told by the first.
struct RaceReport {
  std::string variable;  // A name where one is known, or else where the memory comes from.
  std::string memory;    // "global", "heap", "stack", "mapping", "shared mapping" or "unknown".
  std::uint64_t address = 0;
  std::vector<StackFrame> allocation;    // Of a heap block or a mapping.
  std::array<AccessReport, 2> accesses;  // The earlier first.
  bool hand_off = false;                 // One thread polls a flag that the other sets.
  bool in_runtime = false;               // On one of the C++ library's own variables.
  std::uint64_t count = 0;
};

struct Findings {
  std::vector<RaceReport> races;
  std::vector<Site> contended_atomics;
  std::vector<Hazard> hazards;  // Only with `predict`.
};

enum class Windows : std::uint8_t { kAll, kSamples };

// Takes up to three replays: under page traps, with probes, and to each race for its stacks.
// Throws UserError if the recording cannot be replayed.
Findings CheckForRaces(const std::string& recording, Windows windows = Windows::kAll,
                       bool predict = false);

// The recording's schedules, marked as checked, with what was found in them.
Book CheckedBook(const std::string& recording, const Findings& findings);

}  // namespace samerun
