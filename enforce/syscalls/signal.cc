#include <poll.h>

#include "enforce/runtime/admission.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"

namespace samerun::agent {
namespace {

bool IsSignal(int signal) { return signal >= 1 && signal <= kMaxSignal; }

// The kernel must know what is ignored: that survives exec, reaps children and opens terminals.
void MirrorAction(int signal, const SignalAction& action) {
  if (Replaying() || DefaultActionOf(signal) == DefaultAction::kCore) return;
  const SignalAction real{action.handler == SignalAction::kIgnore ? SignalAction::kIgnore : 0,
                          action.flags & SA_NOCLDWAIT, 0, 0};
  Raw(SYS_rt_sigaction, signal, &real, nullptr, sizeof(SignalSet));
}

long SetAlternateStack(stack_t stack) {
  constexpr std::size_t kSmallestStack = 2048;
  if (OnAlternateStack(Self(), ThisFrame().stack_pointer())) return -EPERM;
  const int mode = stack.ss_flags & ~kAutoDisarm;
  if (mode != 0 && mode != SS_DISABLE && mode != SS_ONSTACK) return -EINVAL;
  if (mode != SS_DISABLE && stack.ss_size < kSmallestStack) return -ENOMEM;
  Self().alternate_stack = {};
  if (mode == SS_DISABLE) return 0;
  Self().alternate_stack.ss_sp = stack.ss_sp;
  Self().alternate_stack.ss_flags = stack.ss_flags & kAutoDisarm;
  Self().alternate_stack.ss_size = stack.ss_size;
  return 0;
}

siginfo_t InfoFromSelf(int signal, int code) {
  siginfo_t info{};
  info.si_signo = signal;
  info.si_code = code;
  info.si_pid = ThisProcess().pid;
  info.si_uid = Kernel(SYS_getuid);
  return info;
}

// Signals within the guest never pass through the kernel, which only says whether one is allowed.
long SendWithin(Process& process, Thread* thread, const siginfo_t& info) {
  if (info.si_signo != 0 && !IsSignal(info.si_signo)) return -EINVAL;
  if (&process != &ThisProcess()) {
    if (const long error = Kernel(SYS_kill, process.pid, 0)) return error;
  }
  return info.si_signo == 0 || PostSignal(process, thread, info) ? 0 : -EAGAIN;
}

// For a signal that may reach this process by way of the kernel and the supervisor.
long SendThroughKernel(const Call& call) {
  const long result = Pass(call);
  TakeMessages();
  return result;
}

}  // namespace

long SigAction(const Call& call) {
  const int signal = call.Int(0);
  if (!IsSignal(signal) || call[3] != sizeof(SignalSet)) return -EINVAL;
  Process& process = ThisProcess();
  const SignalAction old = process.actions[signal];
  if (call[1] != 0) {
    SignalAction action{};
    if (!call.Ptr<SignalAction>(1).Load(action)) return -EFAULT;
    if ((SignalBit(signal) & kUnblockable) != 0) return -EINVAL;
    action.mask &= ~kUnblockable;
    process.actions[signal] = action;
    if (old.handler == SignalAction::kIgnore || action.handler == SignalAction::kIgnore ||
        signal == SIGCHLD) {
      MirrorAction(signal, action);
    }
    if (IsIgnored(process, signal)) DiscardSignals(process, nullptr, SignalBit(signal));
  }
  return call.Ptr<SignalAction>(2).Return(old);
}

long SigProcMask(const Call& call) {
  if (call[3] != sizeof(SignalSet)) return -EINVAL;
  const SignalSet old = Self().mask;
  if (SignalSet set = 0; call[1] != 0) {
    if (!call.Ptr<SignalSet>(1).Load(set)) return -EFAULT;
    const int how = call.Int(0);
    if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) return -EINVAL;
    SetMask(how == SIG_BLOCK ? old | set : how == SIG_UNBLOCK ? old & ~set : set);
  }
  return call.Ptr<SignalSet>(2).Return(old);
}

long SigPending(const Call& call) {
  TakeMessages();
  return call.Ptr<SignalSet>(0).Return((Self().pending | ThisProcess().pending) & Self().mask);
}

// And pause.
long SigSuspend(const Call& call) {
  if (call.number == SYS_rt_sigsuspend) {
    if (const long error = SetMaskForCall(call.Ptr<SignalSet>(0), call[1])) return error;
  }
  Block(Wait::kSignal);
  return kRestartIfUnhandled;
}

long SigTimedWait(const Call& call) {
  Thread& self = Self();
  SignalSet wanted = 0;
  if (call[3] != sizeof wanted) return -EINVAL;
  if (!call.Ptr<SignalSet>(0).Load(wanted)) return -EFAULT;
  wanted &= ~kUnblockable;
  const std::int64_t timeout = call[2] != 0 ? LoadTimespec(call.Ptr<timespec>(2)) : kNever;
  if (timeout < 0) return timeout;
  const Deadline deadline = timeout != kNever ? Deadline::After(timeout) : Deadline{};
  TakeMessages();
  siginfo_t info{};
  while (!TakeSignal(wanted, info)) {
    SetMask(self.mask);
    if (self.signalled) return kRestartIfUnhandled;
    self.awaited = wanted;
    const WakeReason reason = Block(Wait::kSignal, nullptr, deadline);
    self.awaited = 0;
    if (reason == WakeReason::kTimeout) return -EAGAIN;
  }
  return call.Ptr<siginfo_t>(1).Return(info, info.si_signo);
}

long SigAltStack(const Call& call) {
  stack_t old = Self().alternate_stack;
  if (old.ss_size == 0) old.ss_flags = SS_DISABLE;
  if (OnAlternateStack(Self(), ThisFrame().stack_pointer())) old.ss_flags |= SS_ONSTACK;
  if (stack_t stack{}; call[0] != 0) {
    if (!call.Ptr<stack_t>(0).Load(stack)) return -EFAULT;
    if (const long error = SetAlternateStack(stack)) return error;
  }
  return call.Ptr<stack_t>(1).Return(old);
}

long SigReturn(const Call&) {
  SignalSet mask = 0;
  stack_t stack{};
  if (!PopSignalFrame(ThisFrame(), mask, stack)) DieBySignal(SIGSEGV);
  SetMask(mask);
  SetAlternateStack(stack);
  return static_cast<long>(ThisFrame().result());
}

long SignalFd(const Call& call) {
  SignalSet signals = 0;
  if (!call.Ptr<SignalSet>(1).Load(signals)) return -EFAULT;
  if (state.signal_files.full()) return -ENFILE;
  const SignalSet none = 0;
  long fd = Pass(call.With(1, &none));
  if (call.Int(0) < 0) fd = AddDescriptor(fd);
  File* file = PeekFile(static_cast<int>(fd));
  if (file == nullptr) return fd;
  if (file->kind != FileKind::kSignals) state.signal_files.PushBack(file);
  file->kind = FileKind::kSignals;
  file->signals = signals & ~kUnblockable;
  Notify(*file, POLLIN);
  return fd;
}

long Kill(const Call& call) {
  Process* process = FindProcess(call.Int(0));
  if (process == nullptr) return SendThroughKernel(call);
  return SendWithin(*process, nullptr, InfoFromSelf(call.Int(1), SI_USER));
}

long ThreadKill(const Call& call) {
  const int at = call.number == SYS_tgkill ? 1 : 0;
  Thread* thread = FindThread(call.Int(at));
  if (thread == nullptr) return SendThroughKernel(call);
  return SendWithin(*thread->process, thread, InfoFromSelf(call.Int(at + 1), SI_TKILL));
}

long QueueSignal(const Call& call) {
  const int at = call.number == SYS_rt_tgsigqueueinfo ? 1 : 0;
  Process* process = FindProcess(call.Int(0));
  Thread* thread = at == 1 ? FindThread(call.Int(1)) : nullptr;
  if (process == nullptr || (at == 1 && thread == nullptr)) return SendThroughKernel(call);
  siginfo_t info{};
  if (!call.Ptr<siginfo_t>(at + 2).Load(info)) return -EFAULT;
  if (process != &ThisProcess() && (info.si_code >= 0 || info.si_code == SI_TKILL)) return -EPERM;
  info.si_signo = call.Int(at + 1);
  return SendWithin(*process, thread, info);
}

}  // namespace samerun::agent
