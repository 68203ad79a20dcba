#include "supervisor/snapshot/frozen_process.h"

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <vector>

#include "schedstore/support/error.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

// Advice that would keep memory from the copy.
struct Advice {
  std::uint64_t start;
  std::uint64_t size;
  std::uint64_t given;
  std::uint64_t opposite;
};

std::vector<Advice> AdviceOf(const Tracee& tracee) {
  std::vector<Advice> found;
  for (const MapsEntry& entry : tracee.DetailedMaps()) {
    const std::uint64_t size = entry.end - entry.start;
    if (entry.dont_fork) found.push_back({entry.start, size, MADV_DONTFORK, MADV_DOFORK});
    if (entry.wipe_on_fork) found.push_back({entry.start, size, MADV_WIPEONFORK, MADV_KEEPONFORK});
  }
  return found;
}

}  // namespace

bool IsInterruptStop(int status) { return status >> 8 == (PTRACE_EVENT_STOP << 8 | SIGTRAP); }

bool Halt(Tracee& tracee) {
  ptrace(PTRACE_INTERRUPT, tracee.pid(), 0, 0);
  const int status = tracee.AwaitStop();
  if (IsInterruptStop(status)) return true;
  tracee.pending_status = status;
  return false;
}

void WhileStopped(Tracee& tracee, const Tracee* stopped, const std::function<void()>& action) {
  const bool asleep = &tracee != stopped;
  if (asleep && !Halt(tracee)) throw std::runtime_error("a process of the replay was killed");
  action();
  if (asleep) tracee.Resume();
}

std::unique_ptr<Tracee> ForkStopped(const Tracee& tracee, const ForkOptions& options) {
  const std::vector<Advice> advice = options.advised ? AdviceOf(tracee) : std::vector<Advice>{};
  const auto advise = [&](const Tracee& process, std::uint64_t Advice::*which) {
    for (const Advice& part : advice) {
      InjectCall(process, SYS_madvise, {part.start, part.size, part.*which}, options.on_signal);
    }
  };
  advise(tracee, &Advice::opposite);
  pid_t pid = 0;
  const long result = InjectCall(tracee, SYS_clone, {options.flags}, options.on_signal, &pid);
  advise(tracee, &Advice::given);
  if (pid == 0) {
    throw UserError(
        Cause{"cannot take a snapshot of the guest: " + ErrnoText(-static_cast<int>(result))},
        Remedy{"free some memory, or raise the limit on processes with ulimit -u"});
  }
  auto copy = std::make_unique<Tracee>(pid, tracee.slot());
  copy->AwaitStop();
  Registers(tracee).Apply(*copy);
  copy->AttachMemory(std::make_shared<Patcher>(tracee.patcher()));
  copy->syscall_traps = tracee.syscall_traps;
  advise(*copy, &Advice::given);
  return copy;
}

bool FrozenProcess::Kill() const {
  // If something else killed it, its pid may have been collected and used again.
  if (siginfo_t info{};
      waitid(P_PID, copy_->pid(), &info, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0) {
    return false;
  }
  return kill(copy_->pid(), SIGKILL) == 0;
}

FrozenProcess::~FrozenProcess() {
  if (copy_ != nullptr && Kill()) waitpid(copy_->pid(), nullptr, __WALL);
}

}  // namespace samerun
