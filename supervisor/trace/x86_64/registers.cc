#include "supervisor/trace/x86_64/registers.h"

#include <cpuid.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <chrono>
#include <thread>

#include "enforce/x86_64/features.h"
#include "schedstore/support/error.h"
#include "supervisor/trace/shared_world.h"

namespace samerun {
namespace {

using Field = unsigned long long user_regs_struct::*;
constexpr std::array<Field, 16> kGeneral{
    &user_regs_struct::rax, &user_regs_struct::rcx, &user_regs_struct::rdx, &user_regs_struct::rbx,
    &user_regs_struct::rsp, &user_regs_struct::rbp, &user_regs_struct::rsi, &user_regs_struct::rdi,
    &user_regs_struct::r8,  &user_regs_struct::r9,  &user_regs_struct::r10, &user_regs_struct::r11,
    &user_regs_struct::r12, &user_regs_struct::r13, &user_regs_struct::r14, &user_regs_struct::r15};

void SetMmapArguments(user_regs_struct& raw, std::uint64_t address, std::uint64_t size,
                      int protection, int flags, int fd) {
  raw.rax = SYS_mmap;
  raw.rdi = address;
  raw.rsi = size;
  raw.rdx = protection;
  raw.r10 = flags | MAP_PRIVATE | MAP_FIXED_NOREPLACE;
  raw.r8 = fd;
  raw.r9 = 0;
}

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

bool InjectAgent(Tracee& tracee, int image_fd, int world_fd,
                 const std::function<void(const siginfo_t&)>& on_signal) {
  // mov eax, SYS_mmap; syscall; int3. The exec has yet to store its own result in rax.
  using Code = std::array<std::uint8_t, 8>;
  constexpr Code kBootstrap{0xb8, SYS_mmap, 0, 0, 0, 0x0f, 0x05, 0xcc};
  Registers registers(tracee);
  const TraceePtr<Code> entry{registers.pc()};
  const std::optional<Code> original = tracee.Load(entry);
  if (!original || !tracee.Store(entry, kBootstrap)) {
    throw UserError(Cause{"cannot write to the guest's code through /proc: " + ErrnoText()},
                    Remedy{"run `samerun doctor` to see what forbids it"});
  }
  SetMmapArguments(registers.raw(), kAgentBase, kAgentImageSize, PROT_READ | PROT_EXEC, 0,
                   image_fd);
  registers.Apply(tracee);
  for (;;) {
    tracee.Resume();
    const int status = tracee.AwaitStop();
    if (!WIFSTOPPED(status)) return false;
    siginfo_t info{};
    if (status >> 16 != 0 || ptrace(PTRACE_GETSIGINFO, tracee.pid(), 0, &info) != 0) continue;
    if (info.si_signo == SIGTRAP && info.si_code == SI_KERNEL) break;
    on_signal(info);
  }
  tracee.Store(entry, *original);
  registers = Registers(tracee);
  if (registers.number() != kAgentBase) {
    throw UserError(Cause{"cannot map the agent into the guest: " +
                          ErrnoText(-static_cast<int>(registers.number()))},
                    Remedy{"run `samerun doctor` to see what forbids it"});
  }
  user_regs_struct& raw = registers.raw();
  SetMmapArguments(raw, kAgentData, kWorldAddress - kAgentData, PROT_READ | PROT_WRITE,
                   MAP_ANONYMOUS | MAP_NORESERVE, -1);
  raw.r12 = world_fd;
  raw.r13 = tracee.slot();
  raw.rip = kBootEntry;
  registers.Apply(tracee);
  return true;
}

std::uint64_t AvailableVectorState(bool portable) {
  constexpr std::uint64_t kUpToAvx = 0x07;
  constexpr std::uint64_t kAvx512 = 0xe0;
  std::uint32_t enabled = 0;
  asm volatile("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
  return enabled & (portable ? kUpToAvx : kUpToAvx | kAvx512);
}

std::uint64_t CyclesPerMicrosecond() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  const std::uint64_t first = __builtin_ia32_rdtsc();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const std::uint64_t cycles = __builtin_ia32_rdtsc() - first;
  return std::max<std::uint64_t>(cycles / ((Clock::now() - start) / std::chrono::microseconds(1)),
                                 1);
}

void CheckMachine() {
  constexpr unsigned long kHasFsGsBase = 2;
  if ((getauxval(AT_HWCAP2) & kHasFsGsBase) == 0 || !__builtin_cpu_supports("avx")) {
    throw UserError(Cause{"this machine does not offer the FSGSBASE and AVX instructions"},
                    Remedy{"use a CPU from 2013 or later, and Linux 5.11 or later"});
  }
}

std::vector<std::string> VisibleCpuFeatures(bool portable) {
  std::vector<std::string> names;
  CpuidResult result{};
  const CpuFeature* previous = nullptr;
  for (const CpuFeature& feature : kCpuFeatures) {
    // Each cpuid leaves a virtual machine, which is slow.
    if (previous == nullptr || previous->leaf != feature.leaf ||
        previous->subleaf != feature.subleaf) {
      result = {};
      __get_cpuid_count(feature.leaf, feature.subleaf, &result[0], &result[1], &result[2],
                        &result[3]);
    }
    previous = &feature;
    if (!IsHidden(feature, portable) && (result[feature.word] >> feature.bit & 1) != 0) {
      names.emplace_back(feature.name);
    }
  }
  return names;
}

}  // namespace samerun
