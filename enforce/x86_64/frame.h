// A guest thread's registers while the agent has it, and the lane that GS points at. These live in
// each process's private memory. entry.S knows the offsets asserted here.
#pragma once

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>

#include "enforce/patch/x86_64/site_abi.h"
#include "enforce/shared/layout.h"

namespace samerun {

// Numbered as in the instruction encoding.
enum Register {
  kRax,
  kRcx,
  kRdx,
  kRbx,
  kRsp,
  kRbp,
  kRsi,
  kRdi,
  kR8,
  kR9,
  kR10,
  kR11,
  kR12,
  kR13,
  kR14,
  kR15
};

inline constexpr std::uint64_t kSyscallLength = 2;
inline constexpr std::uint64_t kTrapLength = 1;

struct Frame {
  std::array<std::uint64_t, 16> registers;
  std::uint64_t flags;
  std::uint64_t resume;  // Where the thread goes on: often inside a trampoline.
  const SiteDescriptor* site;
  std::uint64_t pc;  // The guest instruction that it is at.

  std::uint64_t& result() { return registers[kRax]; }
  std::uint64_t& stack_pointer() { return registers[kRsp]; }
  std::uint64_t first_argument() const { return registers[kRdi]; }
  std::uint64_t second_argument() const { return registers[kRsi]; }
  // Only at a function's first instruction, and only in the agent.
  std::uint64_t return_address() const {
    return *reinterpret_cast<const std::uint64_t*>(registers[kRsp]);
  }
  void JumpTo(std::uint64_t address) { pc = resume = address; }
};
static_assert(offsetof(Frame, flags) == 128 && offsetof(Frame, resume) == 136 &&
              offsetof(Frame, site) == 144);

inline constexpr std::size_t kVectorStateSize = 3072;  // XSAVE's standard format, without AMX.

// Of the sixteen SSE registers in an FXSAVE area.
inline std::uint64_t DigestOfVectors(const void* area) {
  constexpr std::size_t kFirst = 160;
  constexpr std::size_t kEnd = kFirst + 16 * 16UL;
  std::uint64_t digest = 0;
  for (std::size_t offset = kFirst; offset < kEnd; offset += sizeof digest) {
    std::uint64_t word = 0;
    __builtin_memcpy(&word, static_cast<const char*>(area) + offset, sizeof word);
    digest = (digest << 7 | digest >> 57) + word * 0x9e3779b97f4a7c15;
  }
  return digest;
}

// The top of a thread's part of kContexts. The agent's stack for it grows down from `frame`.
struct alignas(64) Context {
  Frame frame;
  std::uint64_t agent_stack_pointer;  // While another thread runs.
  std::uint64_t fs_base;
  // A fault in a relocated instruction is shown at `fault_pc`, but goes on at `fault_resume`.
  std::uint64_t fault_pc;
  std::uint64_t fault_resume;
  alignas(64) std::array<std::uint8_t, kVectorStateSize> vector_state;
};

constexpr std::uint64_t ContextAddress(std::uint32_t thread_slot) {
  return kContexts + (thread_slot + 1) * kContextSize - sizeof(Context);
}

struct Fault {
  siginfo_t info;
  std::uint64_t error_code;
  std::uint64_t trap_number;
};

struct Process;

struct Lane {
  std::uint64_t scratch_rax;
  std::uint64_t entry;
  std::uint64_t scratch_rcx;
  std::uint64_t countdown;
  Context* context;  // Of the thread that it runs.
  Lane* self;
  std::uint64_t jump;
  void (*on_site)(Frame&);
  Process* process;
  std::uint32_t process_slot;
  bool borrowed;  // A vfork child's: the rest of the agent's private memory is the parent's.
  bool cycles_trapped;
  bool helps;  // It is a helper's, and runs one step of a thread.
  // Stands in for a trampoline's descriptor after a fault or a forced stop.
  SiteDescriptor detour;
  Fault fault;
};
static_assert(offsetof(Lane, scratch_rax) == kLaneScratchRax &&
              offsetof(Lane, entry) == kLaneEntry &&
              offsetof(Lane, scratch_rcx) == kLaneScratchRcx &&
              offsetof(Lane, countdown) == kLaneCountdown && offsetof(Lane, context) == 32 &&
              offsetof(Lane, self) == 40 && offsetof(Lane, jump) == 48 &&
              offsetof(Lane, on_site) == 56);

// Kinds of `Lane::detour` that no trampoline has.
inline constexpr SiteKind kFaultDetour{100};
inline constexpr SiteKind kStopDetour{101};
// A thread that was on another lane goes on from here on the first.
inline constexpr SiteKind kRecallDetour{102};

}  // namespace samerun
