#include "supervisor/trace/x86_64/inject_agent.h"

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "schedstore/support/error.h"
#include "supervisor/trace/shared_world.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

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

}  // namespace samerun
