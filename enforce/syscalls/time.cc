#include <sys/time.h>

#include "enforce/runtime/kernel.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"

namespace samerun::agent {
namespace {

bool IsSystemClock(clockid_t clock) {
  return clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC || clock == CLOCK_TAI ||
         (clock >= CLOCK_MONOTONIC_RAW && clock <= CLOCK_BOOTTIME);
}

// The thread whose CPU time a clock id names, if it names one of ours.
const Thread* ThreadOfClock(clockid_t clock) {
  constexpr int kOfThread = 4;
  if (clock == CLOCK_THREAD_CPUTIME_ID) return &Self();
  if (clock >= 0 || (clock & kOfThread) == 0) return nullptr;
  const int tid = ~(clock >> 3);
  return tid == 0 ? &Self() : FindThread(tid);
}

clockid_t KernelClock(clockid_t clock) {
  return ThreadOfClock(clock) != nullptr ? CLOCK_THREAD_CPUTIME_ID : clock;
}

std::int64_t ReadForGuest(clockid_t clock) {
  const std::int64_t time = ReadClock(clock);
  if (clock <= CLOCK_MONOTONIC) Self().last_reading[clock] = time;
  return time;
}

}  // namespace

long ClockGetTime(const Call& call) {
  const clockid_t clock = call.Int(0);
  const Thread* thread = ThreadOfClock(clock);
  if (thread == nullptr && !IsSystemClock(clock)) return Pass(call);
  const std::int64_t time = thread != nullptr ? CpuTimeOf(*thread) : ReadForGuest(clock);
  return call.Ptr<timespec>(1).Store(ToTimespec(time)) ? 0 : -EFAULT;
}

long ClockGetResolution(const Call& call) { return Pass(call.With(0, KernelClock(call.Int(0)))); }

long GetTimeOfDay(const Call& call) {
  return call.Ptr<timeval>(0).Return(ToTimeval(ReadForGuest(CLOCK_REALTIME)),
                                     call.Ptr<struct timezone>(1).Return({}));
}

long Time(const Call& call) {
  const time_t seconds = ReadClock(CLOCK_REALTIME) / kSecond;
  return call.Ptr<time_t>(0).Return(seconds, seconds);
}

long Sleep(const Call& call) {
  const int at = call.number == SYS_nanosleep ? 0 : 2;
  const clockid_t clock = at == 0 ? CLOCK_MONOTONIC : call.Int(0);
  if (!IsSystemClock(clock)) return Offload(call, Wait::kCall, {});
  const bool absolute = at != 0 && (call[1] & TIMER_ABSTIME) != 0;
  const std::int64_t time = LoadTimespec(call.Ptr<timespec>(at));
  if (time < 0) return time;
  TakeStep(Operation::kSleep, ThisFrame().pc, 0);
  const Deadline deadline = absolute ? Deadline::At(clock, time) : Deadline::After(time);
  if (Block(Wait::kSleep, nullptr, deadline) != WakeReason::kSignal) return 0;
  if (absolute) return kRestartIfUnhandled;
  return call.Ptr<timespec>(at + 1).Return(ToTimespec(std::min(deadline.Remaining(), time)),
                                           kRestartIfUnhandled);
}

long SetTimer(const Call& call) {
  ThisProcess().has_timers = true;
  return Pass(call);
}

long TimerCreate(const Call& call) {
  sigevent event{};
  if (call[1] != 0 && !call.Ptr<sigevent>(1).Load(event)) return -EFAULT;
  const int tid = event.sigev_notify == SIGEV_THREAD_ID ? event._sigev_un._tid : 0;
  if (tid != 0) {
    if (FindThread(tid) == nullptr) return -EINVAL;
    event.sigev_notify = SIGEV_SIGNAL;
  }
  const long result =
      Pass(call.With(0, KernelClock(call.Int(0))).With(1, call[1] != 0 ? &event : nullptr));
  if (int timer = 0; result == 0 && call.Ptr<int>(2).Load(timer)) DirectTimer(timer, tid);
  return result;
}

}  // namespace samerun::agent
