#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "enforce/runtime/files.h"
#include "enforce/runtime/helpers.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/scheduler.h"

namespace samerun::agent {
namespace {

struct CloneRequest {
  std::uint64_t flags = SIGCHLD;
  std::uint64_t stack = 0;
  std::uint64_t parent_tid = 0;
  std::uint64_t child_tid = 0;
  std::uint64_t thread_pointer = 0;

  bool Has(std::uint64_t flag) const { return (flags & flag) != 0; }
};

void PrepareChild(Thread& child, const CloneRequest& request) {
  const Thread& self = Self();
  child.mask = self.mask;
  child.name = self.name;
  child.has_affinity = self.has_affinity;
  child.affinity = self.affinity;
  if (!request.Has(CLONE_THREAD)) child.alternate_stack = self.alternate_stack;
  if (request.Has(CLONE_CHILD_SETTID)) child.set_tid = request.child_tid;
  if (request.Has(CLONE_CHILD_CLEARTID)) child.clear_tid = request.child_tid;
  Context& context = ContextOf(child);
  CloneContext(context);
  if (request.stack != 0) context.frame.stack_pointer() = request.stack;
  if (request.Has(CLONE_SETTLS)) context.fs_base = request.thread_pointer;
}

template <bool kSharesMemory>
void StartForkedLane(void* child) {
  if (!kSharesMemory) ForgetHelpers();
  BecomeLane(static_cast<Thread*>(child)->process_slot, kSharesMemory);
  JoinSchedule();
}

// Returns the child's pid as the guest knows it.
long ForkLane(Thread& child, const CloneRequest& request) {
  constexpr std::uint64_t kEmulated = CLONE_VFORK | CLONE_SETTLS | CLONE_PARENT_SETTID |
                                      CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | CLONE_UNTRACED;
  int pidfd = -1;
  const auto fork = [&](std::uint64_t flags) {
    control.turn[child.process_slot] = 0;
    control.forking_slot = child.process_slot;
    control.fork_shares_memory = request.Has(CLONE_VM);
    // The lane starts on the far end of the child's own stack.
    const std::uint64_t stack = Word(&ContextOf(child)) - kContextSize / 4;
    return StartKernelThread(flags, stack, &pidfd,
                             request.Has(CLONE_VM) ? StartForkedLane<true> : StartForkedLane<false>,
                             &child);
  };
  const long pid = journal::Input(Tag::kValue, [&] { return fork(request.flags & ~kEmulated); });
  if (pid > 0 && Replaying() && fork((request.flags & CLONE_VM) | SIGCHLD) < 0) {
    Fail("cannot fork; raise the limit on processes with ulimit -u");
  }
  if (pid > 0 && request.Has(CLONE_PIDFD)) {
    const long fd = AddDescriptor(journal::Input(Tag::kValue, [pidfd] { return pidfd; }));
    GuestPtr<int>(request.parent_tid).Store(static_cast<int>(fd));
  }
  return pid;
}

long StartProcess(const CloneRequest& request) {
  // Two processes would have to share the agent's view of these.
  if (request.Has(CLONE_FILES | CLONE_SIGHAND)) return -EINVAL;
  Process* process = state.processes.Allocate();
  if (process == nullptr) return -EAGAIN;
  Thread* child = NewThread(*process);
  if (child == nullptr) {
    state.processes.Free(*process);
    return -EAGAIN;
  }
  const Process& parent = ThisProcess();
  process->uid = parent.uid;
  process->actions = parent.actions;
  process->exit_signal = static_cast<int>(request.flags & CSIGNAL);
  CopyDescriptors(parent, *process);
  PrepareChild(*child, request);
  const long pid = ForkLane(*child, request);
  if (pid < 0) {
    ForgetProcess(*process);
    return pid;
  }
  process->parent = request.Has(CLONE_PARENT) ? parent.parent : &ThisProcess();
  process->pid = child->tid = static_cast<int>(pid);
  if (request.Has(CLONE_PARENT_SETTID)) GuestPtr<int>(request.parent_tid).Store(child->tid);
  Wake(*child);
  if (request.Has(CLONE_VFORK)) Block(Wait::kVfork, &process->vfork_parent);
  return pid;
}

// A child's stop or continuation, which the kernel knows nothing about.
Process* TakeStopReport(int pid, int options, int& status) {
  for (Process& child : state.processes.touched()) {
    if (child.parent != &ThisProcess() || child.stop_report == 0 || (pid > 0 && child.pid != pid) ||
        (options & (WIFCONTINUED(child.stop_report) ? WCONTINUED : WSTOPPED)) == 0) {
      continue;
    }
    status = child.stop_report;
    if ((options & WNOWAIT) == 0) child.stop_report = 0;
    return &child;
  }
  return nullptr;
}

// `look` returns 0 while there is nothing to report.
template <typename Look>
long AwaitChild(int options, Look look) {
  for (;;) {
    if (const long result = look()) return result;
    if ((options & WNOHANG) != 0) {
      Pause();
      return 0;
    }
    if (Block(Wait::kChild, &state.awaiting_children) == WakeReason::kSignal) {
      const long result = look();
      return result != 0 ? result : kRestartIfAllowed;
    }
  }
}

}  // namespace

long Clone(const Call& call) {
  CloneRequest request;
  if (call.number == SYS_clone) request = {call[0], call[1], call[2], call[3], call[4]};
  if (call.number == SYS_vfork) request.flags |= CLONE_VM | CLONE_VFORK;
  if (!request.Has(CLONE_THREAD)) return StartProcess(request);
  if (!request.Has(CLONE_VM) || !request.Has(CLONE_SIGHAND)) return -EINVAL;
  Thread* child = NewThread(ThisProcess());
  if (child == nullptr) return -EAGAIN;
  PrepareChild(*child, request);
  if (request.Has(CLONE_PARENT_SETTID)) GuestPtr<int>(request.parent_tid).Store(child->tid);
  Wake(*child);
  return child->tid;
}

// A successful exec comes back through boot, which journals the 0.
long Exec(const Call& call) {
  const long result =
      journal::Input(Tag::kValue, [&] { return Gate(call.number, call.arguments); });
  if (result != 0) return result;
  // A replay gets a fresh address space from a stub, which never runs.
  const std::array<const char*, 2> arguments{"samerun", nullptr};
  Raw(SYS_execveat, OwnFd(kStubFd), "", arguments.data(), nullptr, AT_EMPTY_PATH);
  Fail("cannot start the stub that stands in for a recorded exec");
}

long ExitThread(const Call& call) {
  TakeStep(Operation::kExit, ThisFrame().pc, 0);
  EndThread(call.Int(0));
}

long ExitProcess(const Call& call) {
  TakeStep(Operation::kExit, ThisFrame().pc, 0);
  EndProcess(call.Int(0));
}

long Wait4(const Call& call) {
  return AwaitChild(call.Int(2), [&]() -> long {
    int status = 0;
    if (const Process* child = TakeStopReport(call.Int(0), call.Int(2), status)) {
      return call.Ptr<int>(1).Return(status, child->pid);
    }
    return PassWith(call.With(2, call[2] | WNOHANG), {Struct<int>(1), Struct<rusage>(3)});
  });
}

long WaitId(const Call& call) {
  siginfo_t info{};
  const long result = AwaitChild(call.Int(3), [&]() -> long {
    int status = 0;
    const int pid = call.Int(0) == P_PID ? call.Int(1) : 0;
    if (const Process* child = TakeStopReport(pid, call.Int(3), status)) {
      info.si_signo = SIGCHLD;
      info.si_pid = child->pid;
      info.si_uid = child->uid;
      info.si_code = WIFCONTINUED(status) ? CLD_CONTINUED : CLD_STOPPED;
      info.si_status = WIFCONTINUED(status) ? SIGCONT : WSTOPSIG(status);
      return child->pid;
    }
    const long error = PassWith(call.With(2, &info).With(3, call[3] | WNOHANG),
                                {Struct<siginfo_t>(2), Struct<rusage>(4)});
    return error != 0 ? error : info.si_pid;
  });
  return result < 0 ? result : call.Ptr<siginfo_t>(2).Return(info);
}

}  // namespace samerun::agent
