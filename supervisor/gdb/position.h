// Names for the moments of a replay, without a count of instructions. A moment is just before an
// instruction, and is named by a way to get there; it can have several names.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace samerun {

// Something that a thread can be stopped at.
struct Trigger {
  enum Kind : std::uint8_t {
    kStep,     // Any instruction.
    kSite,     // An instruction in a module. The agent counts it.
    kExecute,  // One in generated code. This and the rest take a debug register.
    kWrite,    // These two stop after the access.
    kAccess,
  };
  Kind kind = kStep;
  std::uint64_t address = 0;
  std::uint64_t size = 0;    // Of watched memory.
  std::uint64_t module = 0;  // kSite: tells its module and place from what else was mapped there.

  bool is_code() const { return kind == kSite || kind == kExecute; }
  bool is_hardware() const { return kind >= kExecute; }
  friend auto operator<=>(const Trigger&, const Trigger&) = default;
};

// Run until the trigger has fired so many more times.
struct Hop {
  Trigger trigger;
  std::uint64_t count = 0;
  friend bool operator==(const Hop&, const Hop&) = default;
};

// The start of a stretch (see debugger.h), and hops from there that stay within it.
struct Position {
  std::uint64_t stretch = 0;
  std::vector<Hop> path{};  // No count is 0, and neighbours have different triggers.

  void Append(const Hop& hop);
  Position With(const Hop& hop) const;
  // Takes `count` off the last hop, which must have as many.
  Position Less(std::uint64_t count) const;
  friend bool operator==(const Position&, const Position&) = default;
};

// Whether the way to `to` passes `from`, or ends there.
bool Leads(const Position& from, const Position& to);
// What is left of `to`'s path at `from`, which must lead there.
std::vector<Hop> HopsBetween(const Position& from, const Position& to);

}  // namespace samerun
