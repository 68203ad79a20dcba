// What the kernel keeps for each thread. Settings that would affect the whole lane are applied
// only for a process's first thread.
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "enforce/runtime/helpers.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/scheduler.h"

namespace samerun::agent {
namespace {

Thread* ThreadArgument(int tid) { return tid == 0 ? &Self() : FindThread(tid); }

long PassForThread(const Call& call, int argument, bool sets) {
  const Thread* thread = ThreadArgument(call.Int(argument));
  if (thread == nullptr || thread->tid < kFirstVirtualTid) return Pass(call);
  return sets ? 0 : Pass(call.With(argument, thread->process->pid));
}

long GetCapabilities(const Call& call) {
  __user_cap_header_struct header{};
  if (!call.Ptr<__user_cap_header_struct>(0).Load(header)) return -EFAULT;
  if (header.pid == Self().tid) header.pid = 0;
  const int sets = header.version == _LINUX_CAPABILITY_VERSION_1 ? 1 : 2;
  const long result = PassWith(
      call.With(0, &header),
      {Struct<__user_cap_header_struct>(0), Fixed(1, sets * sizeof(__user_cap_data_struct))});
  call.Ptr<std::uint32_t>(0).Store(header.version);
  return result;
}

}  // namespace

long GetTid(const Call&) { return Self().tid; }

long SetTidAddress(const Call& call) {
  Self().clear_tid = call[0];
  return Self().tid;
}

long SchedYield(const Call&) {
  TakeStep(Operation::kYield, ThisFrame().pc, 0);
  Yield();
  return 0;
}

long OnThread(const Call& call) {
  return PassForThread(call, 0,
                       call.number == SYS_sched_setparam || call.number == SYS_sched_setattr ||
                           call.number == SYS_sched_setscheduler);
}

long Priority(const Call& call) {
  const bool for_io = call.number == SYS_ioprio_get || call.number == SYS_ioprio_set;
  if (call.Int(0) != (for_io ? 1 : PRIO_PROCESS)) return Pass(call);
  return PassForThread(call, 1, call.number == SYS_setpriority || call.number == SYS_ioprio_set);
}

long GetAffinity(const Call& call) {
  const Thread* thread = ThreadArgument(call.Int(0));
  const long size = PassForThread(call, 0, false);
  if (size > 0 && thread != nullptr && thread->has_affinity) {
    call.Ptr<std::uint64_t>(2).Store(thread->affinity.data(),
                                     std::min(Word(size) / 8, thread->affinity.size()));
  }
  return size;
}

long SetAffinity(const Call& call) {
  Thread* thread = ThreadArgument(call.Int(0));
  if (thread == nullptr) return Pass(call);
  if (thread->process->threads.size() == 1) {
    thread->has_affinity = false;
    return Pass(call.With(0, thread->process->pid));
  }
  decltype(thread->affinity) wanted{};
  decltype(thread->affinity) possible{};
  if (!call.Ptr<char>(2).Load(reinterpret_cast<char*>(wanted.data()),
                              std::min<std::uint64_t>(call[1], sizeof wanted))) {
    return -EFAULT;
  }
  Kernel(SYS_sched_getaffinity, 0, sizeof possible, possible.data());
  for (std::size_t i = 0; i < wanted.size(); ++i) possible[i] &= wanted[i];
  const auto empty = [](const auto& set) { return std::ranges::count(set, 0) == std::ssize(set); };
  if (empty(wanted)) return -EINVAL;
  thread->affinity = empty(possible) ? wanted : possible;
  thread->has_affinity = true;
  return 0;
}

long GetCpu(const Call& call) {
  // A thread that asked for one CPU expects to be on it. For the others any answer may be out of
  // date by the time it is used, so it may as well be the same in every run.
  Thread& self = Self();
  if (!self.has_affinity)
    Kernel(SYS_sched_getaffinity, 0, sizeof self.affinity, self.affinity.data());
  self.has_affinity = true;
  unsigned cpu = 0;
  while (cpu + 1 < 64 * self.affinity.size() && (self.affinity[cpu / 64] >> cpu % 64 & 1) == 0)
    ++cpu;
  return call.Ptr<unsigned>(0).Return(cpu, call.Ptr<unsigned>(1).Return(0));
}

long Prctl(const Call& call) {
  if (call.number == SYS_capget) return GetCapabilities(call);
  switch (call.Int(0)) {
    case PR_SET_NAME:
      return NameThread(Self(), call.Ptr<char>(1), UINT64_MAX);
    case PR_GET_NAME:
      return call.Ptr<decltype(Self().name)>(1).Return(Self().name);
    case PR_GET_TID_ADDRESS:
      return call.Ptr<std::uint64_t>(1).Return(Self().clear_tid);
    case PR_GET_PDEATHSIG:
    case PR_GET_CHILD_SUBREAPER:
    case PR_GET_TSC:
      return PassWith(call, {Struct<int>(1)});
    case PR_SET_VMA:
      return Pass(call);
    case PR_SET_TSC:
    case PR_SET_SYSCALL_USER_DISPATCH:
      return -EINVAL;
    default:
      RetireHelpers();
      return Pass(call);
  }
}

}  // namespace samerun::agent
