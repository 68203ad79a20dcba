#include "enforce/runtime/signals.h"

#include <poll.h>
#include <sys/wait.h>

#include <utility>

#include "enforce/runtime/files.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/scheduler.h"

namespace samerun::agent {
namespace {

constexpr int kFirstRealTime = 32;
constexpr int kContinuedStatus = 0xffff;  // As WIFCONTINUED knows it.
constexpr SignalSet kStopSignals =
    SignalBit(SIGSTOP) | SignalBit(SIGTSTP) | SignalBit(SIGTTIN) | SignalBit(SIGTTOU);

SignalSet& PendingSet(Process& process, Thread* thread) {
  return thread != nullptr ? thread->pending : process.pending;
}

void Remove(Process& process, PendingSignal& signal) {
  Thread* const thread = signal.thread;
  const int number = signal.info.si_signo;
  process.signals.Remove(signal);
  state.signals.Free(signal);
  for (const PendingSignal& other : process.signals) {
    if (other.thread == thread && other.info.si_signo == number) return;
  }
  PendingSet(process, thread) &= ~SignalBit(number);
}

bool Wants(const Thread& thread, SignalSet signals) {
  return (signals & (~thread.mask | thread.awaited)) != 0;
}

void Alert(Thread& thread) {
  thread.signalled = true;
  if (thread.wait != Wait::kNone && thread.wait < Wait::kDisk) Wake(thread, WakeReason::kSignal);
}

// As the kernel does, prefer the first thread.
void AlertSomeThread(Process& process, SignalSet signals, const Thread* except = nullptr) {
  for (Thread& thread : process.threads) {
    if (&thread != except && Wants(thread, signals)) return Alert(thread);
  }
}

void Continue(Process& process, bool report) {
  DiscardSignals(process, nullptr, kStopSignals);
  if (!process.stopped) return;
  process.stopped = false;
  WakeAll(process.stopped_threads);
  if (!report) return;
  process.stop_report = kContinuedStatus;
  PostChildSignal(process, CLD_CONTINUED, SIGCONT);
}

void Stop(int signal) {
  Process& process = ThisProcess();
  if (process.parent == nullptr) {
    // Whoever continues it is outside, so the whole guest may as well stand still.
    FlushReplies();
    if (!Replaying()) RaiseInKernel(signal);
    return;
  }
  process.stopped = true;
  process.stop_report = W_STOPCODE(signal);
  for (Thread& thread : process.threads) thread.signalled = true;
  PostChildSignal(process, CLD_STOPPED, signal);
}

void RunHandler(const Fault& fault) {
  Thread& self = Self();
  Frame& frame = ThisFrame();
  const int signal = fault.info.si_signo;
  SignalAction& action = ThisProcess().actions[signal];
  stack_t& stack = self.alternate_stack;
  stack_t reported = stack;
  const bool on_stack = OnAlternateStack(self, frame.stack_pointer());
  reported.ss_flags |= stack.ss_size == 0 ? SS_DISABLE : on_stack ? SS_ONSTACK : 0;
  const bool switches = (action.flags & SA_ONSTACK) != 0 && stack.ss_size != 0 && !on_stack;
  const std::uint64_t top =
      switches ? Word(stack.ss_sp) + stack.ss_size : frame.stack_pointer() - kRedZone;
  const SignalSet old_mask = self.restore_mask ? self.saved_mask : self.mask;
  if (!PushSignalFrame(frame, action, fault, top, old_mask, reported)) DieBySignal(SIGSEGV);
  self.restore_mask = false;
  control.debugger.signal = signal;
  if ((stack.ss_flags & kAutoDisarm) != 0) stack = {};
  SetMask(self.mask | action.mask | ((action.flags & SA_NODEFER) != 0 ? 0 : SignalBit(signal)));
  if ((action.flags & SA_RESETHAND) != 0) action.handler = SignalAction::kDefault;
}

void Restart(Frame& frame, int number) {
  frame.result() = number;
  frame.JumpTo(frame.site->address);
}

}  // namespace

bool IsIgnored(const Process& process, int signal) {
  const std::uint64_t handler = process.actions[signal].handler;
  return handler == SignalAction::kIgnore ||
         (handler == SignalAction::kDefault && DefaultActionOf(signal) == DefaultAction::kIgnore);
}

bool PostSignal(Process& process, Thread* thread, const siginfo_t& info) {
  const int number = info.si_signo;
  const SignalSet bit = SignalBit(number);
  if (number == SIGCONT || number == SIGKILL) Continue(process, number == SIGCONT);
  if (number == SIGCHLD) WakeAll(state.awaiting_children);
  const Thread* first = thread != nullptr ? thread : process.threads.front();
  if (first == nullptr) return true;
  if (IsIgnored(process, number) && ((first->mask | first->awaited) & bit) == 0) return true;
  if ((PendingSet(process, thread) & bit) != 0) {
    if (number < kFirstRealTime) return true;
    for (PendingSignal& other : process.signals) {
      if (info.si_code == SI_TIMER && other.info.si_code == SI_TIMER &&
          other.info.si_timerid == info.si_timerid) {
        other.info.si_overrun += info.si_overrun + 1;
        return true;
      }
    }
  }
  PendingSignal* signal = state.signals.Allocate();
  if (signal == nullptr) return false;
  signal->thread = thread;
  signal->info = info;
  process.signals.PushBack(*signal);
  PendingSet(process, thread) |= bit;
  const bool fatal = process.actions[number].handler == SignalAction::kDefault &&
                     DefaultActionOf(number) <= DefaultAction::kCore;
  if (thread == nullptr) {
    AlertSomeThread(process, bit);
  } else if (Wants(*thread, bit)) {
    Alert(*thread);
  }
  if (thread == nullptr && fatal) {
    // No other thread gets ahead of a signal that ends them all.
    for (Thread& other : process.threads) {
      if ((other.mask & bit) == 0) Alert(other);
    }
  }
  for (File* file : state.signal_files) {
    if ((file->signals & bit) != 0) Notify(*file, POLLIN);
  }
  return true;
}

void DirectTimer(int timer, int tid) {
  auto& timers = ThisProcess().directed_timers;
  timers.EraseIf([timer](const DirectedTimer& entry) {
    return entry.timer == timer || FindThread(entry.tid) == nullptr;
  });
  if (tid != 0) timers.PushBack({timer, tid});
}

void PostOutsideSignal(Process& process, const siginfo_t& info) {
  if (info.si_signo < 1 || info.si_signo > kMaxSignal) return;
  Thread* thread = nullptr;
  for (const DirectedTimer& entry : process.directed_timers) {
    if (info.si_code == SI_TIMER && entry.timer == info.si_timerid) thread = FindThread(entry.tid);
  }
  // The kernel sends these to the thread whose write failed.
  const bool own_doing = (info.si_signo == SIGPIPE || info.si_signo == SIGXFSZ) &&
                         info.si_code == SI_USER && info.si_pid == process.pid;
  if (own_doing && state.current != nullptr && Self().process == &process) thread = &Self();
  PostSignal(process, thread, info);
}

void PostChildSignal(Process& child, int code, int status) {
  WakeAll(state.awaiting_children);
  if (child.parent == nullptr) return;
  const bool job_control = code == CLD_STOPPED || code == CLD_CONTINUED;
  if (job_control && (child.parent->actions[SIGCHLD].flags & SA_NOCLDSTOP) != 0) return;
  siginfo_t info{};
  info.si_signo = job_control ? SIGCHLD : child.exit_signal;
  info.si_code = code;
  info.si_pid = child.pid;
  info.si_uid = child.uid;
  info.si_status = status;
  if (info.si_signo != 0) PostSignal(*child.parent, nullptr, info);
}

bool TakeSignal(SignalSet wanted, siginfo_t& info) {
  Thread& self = Self();
  Process& process = ThisProcess();
  Thread* const owner = (self.pending & wanted) != 0 ? &self : nullptr;
  const SignalSet candidates = PendingSet(process, owner) & wanted;
  if (candidates == 0) return false;
  const int number = __builtin_ctzll(candidates) + 1;
  for (PendingSignal& signal : process.signals) {
    if (signal.thread == owner && signal.info.si_signo == number) {
      info = signal.info;
      Remove(process, signal);
      break;
    }
  }
  return true;
}

void DiscardSignals(Process& process, Thread* thread, SignalSet signals) {
  for (PendingSignal& signal : process.signals) {
    if ((thread == nullptr || signal.thread == thread) &&
        (SignalBit(signal.info.si_signo) & signals) != 0) {
      Remove(process, signal);
    }
  }
}

void RetargetSignals(SignalSet signals) {
  for (SignalSet left = signals & ThisProcess().pending; left != 0; left &= left - 1) {
    AlertSomeThread(ThisProcess(), left & -left, &Self());
  }
}

void SetMask(SignalSet mask) {
  Thread& self = Self();
  mask &= ~kUnblockable;
  RetargetSignals(mask & ~self.mask);
  self.mask = mask;
  self.signalled = ((self.pending | ThisProcess().pending) & ~mask) != 0 || ThisProcess().stopped;
}

long SetMaskForCall(GuestPtr<SignalSet> mask, std::uint64_t size) {
  if (!mask) return 0;
  SignalSet value = 0;
  if (size != sizeof value) return -EINVAL;
  if (!mask.Load(value)) return -EFAULT;
  Self().saved_mask = Self().mask;
  Self().restore_mask = true;
  SetMask(value);
  return 0;
}

bool OnAlternateStack(const Thread& thread, std::uint64_t stack_pointer) {
  return stack_pointer - Word(thread.alternate_stack.ss_sp) - 1 < thread.alternate_stack.ss_size;
}

void DeliverSignals(int interrupted) {
  Thread& self = Self();
  Process& process = ThisProcess();
  Frame& frame = ThisFrame();
  const auto restore_mask = [&self] {
    if (std::exchange(self.restore_mask, false)) SetMask(self.saved_mask);
  };
  if (interrupted < 0) restore_mask();
  for (Fault fault{};;) {
    while (process.stopped) Block(Wait::kStopped, &process.stopped_threads);
    if (!TakeSignal(~self.mask, fault.info)) {
      if (!self.restore_mask) break;
      restore_mask();
      continue;
    }
    const int signal = fault.info.si_signo;
    const SignalAction& action = process.actions[signal];
    if (IsIgnored(process, signal)) continue;
    if (action.handler == SignalAction::kDefault) {
      if (DefaultActionOf(signal) != DefaultAction::kStop) DieBySignal(signal);
      Stop(signal);
      continue;
    }
    if (interrupted >= 0) {
      const bool restarts =
          frame.result() == Word(kRestartAlways) ||
          (frame.result() == Word(kRestartIfAllowed) && (action.flags & SA_RESTART) != 0);
      frame.result() = -EINTR;
      if (restarts) Restart(frame, interrupted);
      interrupted = -1;
    }
    RunHandler(fault);
  }
  if (interrupted >= 0) Restart(frame, interrupted);
  self.signalled = false;
}

void DeliverFault(const Fault& fault) {
  const int signal = fault.info.si_signo;
  if (ThisProcess().actions[signal].handler <= SignalAction::kIgnore ||
      (Self().mask & SignalBit(signal)) != 0) {
    DieBySignal(signal);
  }
  RunHandler(fault);
}

}  // namespace samerun::agent
