#include "supervisor/snapshot/x86_64/injection.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <tuple>

#include "supervisor/trace/x86_64/registers.h"

namespace samerun {

long InjectCall(const Tracee& tracee, long number, const std::array<std::uint64_t, 6>& arguments,
                const SignalSink& on_signal, pid_t* child) {
  const Registers saved(tracee);
  Registers call = saved;
  call.set_result(number);
  call.set_pc(kGate);
  user_regs_struct& raw = call.raw();
  std::tie(raw.rdi, raw.rsi, raw.rdx, raw.r10, raw.r8, raw.r9) = std::tuple_cat(arguments);
  call.Apply(tracee);
  for (;;) {
    ptrace(PTRACE_SINGLESTEP, tracee.pid(), 0, 0);
    const int status = tracee.AwaitStop();
    if (!WIFSTOPPED(status)) return -ESRCH;
    const int event = status >> 16;
    if (unsigned long pid = 0; (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_CLONE) &&
                               child != nullptr &&
                               ptrace(PTRACE_GETEVENTMSG, tracee.pid(), 0, &pid) == 0) {
      *child = static_cast<pid_t>(pid);
    }
    siginfo_t info{};
    if (event != 0 || ptrace(PTRACE_GETSIGINFO, tracee.pid(), 0, &info) != 0) continue;
    if (info.si_signo != SIGTRAP || info.si_code <= 0) {
      if (on_signal) on_signal(info);
    } else if (call = Registers(tracee); !call.woken_from_syscall()) {
      break;
    }
  }
  saved.Apply(tracee);
  return static_cast<long>(call.number());
}

}  // namespace samerun
