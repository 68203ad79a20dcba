// Debug registers, single steps, and the other things that the CPU decides for a debugger. Each
// function takes a stopped tracee.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "supervisor/gdb/position.h"
#include "supervisor/trace/tracee.h"

namespace samerun {

inline constexpr std::size_t kDebugRegisters = 4;

// The flags without those that stepping and traps leave behind.
constexpr std::uint64_t GuestFlags(std::uint64_t flags) { return (flags & 0xcd5) | 0x202; }

// Splits watched memory into triggers that fit one debug register each. Gives up, with more pieces
// than there are registers, if it is too large.
std::vector<Trigger> WatchPieces(Trigger::Kind kind, std::uint64_t address, std::uint64_t size);
// Uses those of `triggers` that there are registers for.
void ArmDebugRegisters(const Tracee& tracee, std::span<const Trigger> triggers);
// A bit for each register that caused the last debug trap.
unsigned FiredDebugRegisters(const Tracee& tracee);

// Runs one whole instruction of the machine's. False if it has to run under the supervisor instead,
// with any `pending_status`. Adds to `fired`, if that is not null.
bool StepInstruction(Tracee& tracee, unsigned* fired);
// After a watchpoint's trap: whether that came between two passes of a string instruction.
bool IsInsideInstruction(const Tracee& tracee);

// For a thread that is about to leave the agent: abandons the agent's stack, and loads the frame.
void LeaveAgent(const Tracee& tracee);
// Makes sure that the instruction at the pc comes next, whatever was planted or armed on it.
void SkipSites(const Tracee& tracee);

// An instruction that traps by itself needs its own site, before another moves it into an arena.
std::optional<SiteKind> SiteNeededAt(const Tracee& tracee, std::uint64_t address);

}  // namespace samerun
