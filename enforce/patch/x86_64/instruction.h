// Decoding of single instructions. Capstone tells what a site's instruction does. Zydis finds
// lengths and relative fields, because Capstone 4 loses its place at AVX-512 and newer encodings.
#pragma once

#include <elf.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "enforce/patch/x86_64/site_abi.h"

namespace samerun {

inline constexpr int kElfMachine = EM_X86_64;
inline constexpr std::uint64_t kCodePageSize = 4096;
inline constexpr std::uint64_t kMaxInstructionSize = 15;
inline constexpr std::uint64_t kJumpSize = 5;
inline constexpr std::uint64_t kShortJumpSize = 2;
// How far apart, at most, a short branch and its target are.
inline constexpr std::uint64_t kShortReach = 132;

enum class Flow : std::uint8_t {
  kNext,
  kBranch,  // Conditional.
  kSyscall,
  kCall,
  kIndirectCall,
  // Control does not go on to the next instruction.
  kJump,
  kIndirectJump,
  kLeave,  // A return, or a tail call through the global offset table.
  kFault,
};

// Only the roles that matter to the patcher.
enum class Role : std::uint8_t {
  kOther,
  kPadding,     // nop or int3.
  kGrowsFrame,  // push, or sub from rsp.
  kNotCode,     // Valid, but no program has it: these bytes are data.
};

struct Instruction {
  std::uint64_t address = 0;
  std::uint64_t target = 0;  // Of its relative field, if it has one.
  std::uint8_t length = 0;
  std::uint8_t prefixes = 0;     // How many bytes precede the opcode.
  std::uint8_t relative_at = 0;  // Where a branch's or a rip-relative operand's distance is, or 0.
  Flow flow = Flow::kNext;
  Role role = Role::kOther;

  friend bool operator==(const Instruction&, const Instruction&) = default;
  std::uint64_t end() const { return address + length; }
  bool FallsThrough() const { return flow < Flow::kJump; }
  // Whether the next instruction can run in a trampoline after this one did.
  bool StaysInTrampoline() const { return flow <= Flow::kBranch; }
  bool HasCodeTarget() const {
    return flow == Flow::kBranch || flow == Flow::kJump || flow == Flow::kCall;
  }
};

// Empty if `bytes` do not begin with a whole, valid instruction.
std::optional<Instruction> Decode(std::span<const std::byte> bytes, std::uint64_t address);

// An instruction whose work the agent does. The fields are those of SiteDescriptor.
struct Effect {
  SiteKind kind;
  std::uint8_t reg = 0;
  std::uint8_t width = 0;
};
std::optional<Effect> Recognize(std::span<const std::byte> bytes);

}  // namespace samerun
