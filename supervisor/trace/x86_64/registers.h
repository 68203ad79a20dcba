// A stopped tracee's registers, and the ways in which the supervisor redirects it.
#pragma once

#include <sys/user.h>

#include <array>
#include <cstdint>
#include <optional>

#include "enforce/x86_64/frame.h"
#include "supervisor/trace/tracee.h"

namespace samerun {

class Registers {
 public:
  explicit Registers(const Tracee& tracee);
  void Apply(const Tracee& tracee) const;

  user_regs_struct& raw() { return raw_; }
  std::uint64_t pc() const { return raw_.rip; }
  void set_pc(std::uint64_t pc) { raw_.rip = pc; }
  std::uint64_t stack_pointer() const { return raw_.rsp; }
  std::uint64_t thread_pointer() const { return raw_.fs_base; }
  bool is_64_bit() const { return raw_.cs == 0x33; }
  // In the order of the encoding.
  std::array<std::uint64_t, 16> general() const;
  void Assign(const Frame& frame);

  // At a syscall or at the agent's request.
  std::uint64_t number() const { return raw_.rax; }
  std::array<std::uint64_t, 6> arguments() const {
    return {raw_.rdi, raw_.rsi, raw_.rdx, raw_.r10, raw_.r8, raw_.r9};
  }
  void set_result(std::uint64_t result) {
    raw_.rax = result;
    raw_.orig_rax = ~0ULL;  // The kernel must not restart the call.
  }
  // Has it call exit_group at the gate.
  void PrepareExit(int status);
  // Whether the stop has woken it from a syscall that was asleep.
  bool woken_from_syscall() const;

  TraceePtr<Lane> lane() const { return {raw_.gs_base}; }

 private:
  user_regs_struct raw_{};
};

// DigestOfVectors() of its registers.
std::uint64_t VectorDigest(const Tracee& tracee);

// The kind of the instruction at `address`, if it is one that reads the cycle counter.
std::optional<SiteKind> CycleReaderAt(const Tracee& tracee, std::uint64_t address);

// Makes a thread that is in guest code enter the agent, as if a trampoline were at its pc.
void SendIntoAgent(Tracee& tracee, Registers& registers, SiteKind kind);

// If the signal comes from a call into the vsyscall page, has the agent answer it.
bool ServeVsyscall(Tracee& tracee, const siginfo_t& info);

}  // namespace samerun
