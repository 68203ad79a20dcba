#include "supervisor/trace/x86_64/registers.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "enforce/x86_64/vsyscall.h"

namespace samerun {
namespace {

using Field = unsigned long long user_regs_struct::*;
constexpr std::array<Field, 16> kGeneral{
    &user_regs_struct::rax, &user_regs_struct::rcx, &user_regs_struct::rdx, &user_regs_struct::rbx,
    &user_regs_struct::rsp, &user_regs_struct::rbp, &user_regs_struct::rsi, &user_regs_struct::rdi,
    &user_regs_struct::r8,  &user_regs_struct::r9,  &user_regs_struct::r10, &user_regs_struct::r11,
    &user_regs_struct::r12, &user_regs_struct::r13, &user_regs_struct::r14, &user_regs_struct::r15};

}  // namespace

Registers::Registers(const Tracee& tracee) { ptrace(PTRACE_GETREGS, tracee.pid(), 0, &raw_); }

void Registers::Apply(const Tracee& tracee) const {
  ptrace(PTRACE_SETREGS, tracee.pid(), 0, &raw_);
}

std::array<std::uint64_t, 16> Registers::general() const {
  std::array<std::uint64_t, 16> values{};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = raw_.*kGeneral[i];
  return values;
}

void Registers::Assign(const Frame& frame) {
  set_result(0);
  for (std::size_t i = 0; i < kGeneral.size(); ++i) raw_.*kGeneral[i] = frame.registers[i];
  raw_.rip = frame.pc;
}

void Registers::PrepareExit(int status) {
  set_result(SYS_exit_group);
  raw_.rdi = status;
  raw_.rip = kGate;
}

bool Registers::woken_from_syscall() const {
  const auto result = static_cast<long>(raw_.rax);
  const bool restarts = result <= -512 && result >= -516;
  return raw_.rip == kGate + kSyscallLength && static_cast<long>(raw_.orig_rax) >= 0 &&
         (restarts || result == -EINTR);
}

std::uint64_t VectorDigest(const Tracee& tracee) {
  user_fpregs_struct area{};
  ptrace(PTRACE_GETFPREGS, tracee.pid(), 0, &area);
  return DigestOfVectors(&area);
}

std::optional<SiteKind> CycleReaderAt(const Tracee& tracee, std::uint64_t address) {
  const std::uint16_t opcode = tracee.Load(TraceePtr<std::uint16_t>{address}).value_or(0);
  if (opcode == 0x310f) return SiteKind::kRdtsc;
  if (opcode == 0x010f && tracee.Load(TraceePtr<std::uint8_t>{address + 2}) == 0xf9) {
    return SiteKind::kRdtscp;
  }
  return std::nullopt;
}

void SendIntoAgent(Tracee& tracee, Registers& registers, SiteKind kind) {
  const std::uint64_t lane = registers.lane().address;
  const TraceePtr<SiteDescriptor> detour{lane + offsetof(Lane, detour)};
  tracee.Store(detour, {registers.pc(), registers.pc(), kind, 0, 0, 0, 0, {}});
  tracee.Store(TraceePtr<std::uint64_t>{lane + kLaneScratchRax}, registers.number());
  registers.set_result(detour.address);
  registers.set_pc(kSiteEntry);
  registers.Apply(tracee);
}

bool ServeVsyscall(Tracee& tracee, const siginfo_t& info) {
  const auto address = reinterpret_cast<std::uint64_t>(info.si_addr);
  const std::optional<int> number = VsyscallAt(address);
  if (!number || info.si_code <= 0 || (info.si_signo != SIGSYS && info.si_signo != SIGSEGV)) {
    return false;
  }
  Registers registers(tracee);
  // Seccomp's signal comes after the function's return. A kernel with no such page faults instead.
  if (info.si_signo == SIGSEGV) {
    const auto caller = tracee.Load(TraceePtr<std::uint64_t>{registers.stack_pointer()});
    if (registers.pc() != address || !caller) return false;
    registers.set_pc(*caller);
    registers.raw().rsp += sizeof *caller;
  }
  registers.set_result(*number);
  SendIntoAgent(tracee, registers, SiteKind::kSyscall);
  return true;
}

}  // namespace samerun
