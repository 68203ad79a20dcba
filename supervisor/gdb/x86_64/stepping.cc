#include "supervisor/gdb/x86_64/stepping.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <bit>

#include "schedstore/support/error.h"
#include "supervisor/snapshot/frozen_process.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

constexpr std::uint64_t kResumeFlag = 0x10000;
constexpr std::size_t kStatusRegister = 6;
constexpr std::size_t kControlRegister = 7;
constexpr std::uint8_t kInt3 = 0xcc;
constexpr std::uint8_t kPushFlags = 0x9c;

using Code = std::array<std::uint8_t, 4>;

constexpr std::size_t DebugRegister(std::size_t number) {
  return offsetof(user, u_debugreg) + number * sizeof(long);
}

// The length of the string instruction with a repeat prefix that `code` starts with, or 0.
std::size_t RepeatedLength(const Code& code) {
  bool repeats = false;
  for (std::size_t i = 0; i < code.size(); ++i) {
    const int byte = code[i];
    if (byte == 0xf2 || byte == 0xf3) {
      repeats = true;
    } else if (byte != 0x66 && byte != 0x67 && (byte & 0xf0) != 0x40) {
      return repeats && byte >= 0xa4 && byte <= 0xaf && (byte & ~1) != 0xa8 ? i + 1 : 0;
    }
  }
  return 0;
}

Code CodeAt(const Tracee& tracee, std::uint64_t address) {
  return tracee.Load(TraceePtr<Code>{address}).value_or(Code{});
}

// The CPU steps such an instruction a pass at a time, so this runs to a trap behind it.
bool RunTo(Tracee& tracee, TraceePtr<std::uint8_t> end, unsigned* fired) {
  const std::uint8_t original = tracee.Load(end).value_or(0);
  tracee.Store(end, kInt3);
  int status = 0;
  siginfo_t info{};
  do {
    tracee.Resume();
    status = tracee.AwaitStop();
    ptrace(PTRACE_GETSIGINFO, tracee.pid(), 0, &info);
    if (fired != nullptr && info.si_code == TRAP_HWBKPT) *fired |= FiredDebugRegisters(tracee);
  } while (IsInterruptStop(status) || (status >> 8 == SIGTRAP && info.si_code == TRAP_HWBKPT));
  tracee.Store(end, original);
  if (status >> 8 != SIGTRAP) {
    tracee.pending_status = status;
    return false;
  }
  Registers registers(tracee);
  registers.set_pc(end.address);
  registers.Apply(tracee);
  return true;
}

}  // namespace

std::vector<Trigger> WatchPieces(Trigger::Kind kind, std::uint64_t address, std::uint64_t size) {
  std::vector<Trigger> pieces;
  while (size > 0 && pieces.size() <= kDebugRegisters) {
    const std::uint64_t alignment = std::uint64_t{1} << std::countr_zero(address | 8);
    pieces.push_back({kind, address, std::min(alignment, std::bit_floor(size))});
    address += pieces.back().size;
    size -= pieces.back().size;
  }
  return pieces;
}

void ArmDebugRegisters(const Tracee& tracee, std::span<const Trigger> triggers) {
  const auto set = [&tracee](std::size_t number, std::uint64_t value) {
    if (ptrace(PTRACE_POKEUSER, tracee.pid(), DebugRegister(number), value) != 0) {
      throw UserError(Cause{"cannot use the CPU's debug registers: " + ErrnoText()},
                      Remedy{"in gdb, `set can-use-hw-watchpoints 0`"});
    }
  };
  std::uint64_t control = 0;
  set(kControlRegister, control);
  for (std::size_t i = 0; i < std::min(triggers.size(), kDebugRegisters); ++i) {
    // The kernel checks a new address against the old length, so start from the largest alignment.
    set(i, triggers[i].address & ~7UL);
    const std::uint64_t size = triggers[i].size;
    const std::uint64_t length = size == 8 ? 2 : size == 0 ? 0 : size - 1;
    const std::uint64_t access = triggers[i].kind == Trigger::kWrite    ? 1
                                 : triggers[i].kind == Trigger::kAccess ? 3
                                                                        : 0;
    control |= 1UL << 2 * i | (length << 2 | access) << (16 + 4 * i);
  }
  set(kControlRegister, control);
  for (std::size_t i = 0; i < std::min(triggers.size(), kDebugRegisters); ++i) {
    if (triggers[i].address % 8 != 0) set(i, triggers[i].address);
  }
}

unsigned FiredDebugRegisters(const Tracee& tracee) {
  return ptrace(PTRACE_PEEKUSER, tracee.pid(), DebugRegister(kStatusRegister), 0) & 0xf;
}

bool StepInstruction(Tracee& tracee, unsigned* fired) {
  const Registers registers(tracee);
  const Code code = CodeAt(tracee, registers.pc());
  // A step over a syscall that seccomp refuses would raise two signals.
  if (code[0] == 0x0f && code[1] == 0x05) return false;
  if (const std::size_t length = RepeatedLength(code)) {
    return RunTo(tracee, {registers.pc() + length}, fired);
  }
  while (!tracee.Step()) {
    if (!IsInterruptStop(*tracee.pending_status)) return false;
    tracee.pending_status.reset();
  }
  if (fired != nullptr) *fired |= FiredDebugRegisters(tracee);
  if (code[0] == kPushFlags) {  // It has shown the guest the trap flag.
    const TraceePtr<std::uint8_t> flags{registers.stack_pointer() - 7};
    tracee.Store(flags, static_cast<std::uint8_t>(tracee.Load(flags).value_or(0) & ~1));
  }
  return true;
}

bool IsInsideInstruction(const Tracee& tracee) {
  Registers registers(tracee);
  return (registers.raw().eflags & kResumeFlag) != 0 &&
         RepeatedLength(CodeAt(tracee, registers.pc())) != 0;
}

void LeaveAgent(const Tracee& tracee) {
  Registers registers(tracee);
  const auto context =
      tracee.Load(TraceePtr<std::uint64_t>{registers.lane().address + offsetof(Lane, context)});
  const Frame frame = tracee.Load(TraceePtr<Frame>{context.value_or(0)}).value();
  registers.Assign(frame);
  registers.set_pc(frame.resume);
  registers.raw().eflags = GuestFlags(frame.flags);
  registers.Apply(tracee);
}

void SkipSites(const Tracee& tracee) {
  Registers registers(tracee);
  registers.set_pc(tracee.patcher().WorkOf(registers.pc()).value_or(registers.pc()));
  registers.raw().eflags |= kResumeFlag;
  registers.Apply(tracee);
}

std::optional<SiteKind> SiteNeededAt(const Tracee& tracee, std::uint64_t address) {
  std::array<std::byte, kSyscallLength> code{};
  tracee.Read(address, code);
  tracee.patcher().Unpatch(address, code);
  if (code != std::array{std::byte{0x0f}, std::byte{0x05}}) return std::nullopt;
  return SiteKind::kSyscall;
}

}  // namespace samerun
