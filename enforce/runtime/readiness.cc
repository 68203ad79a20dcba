#include "enforce/runtime/readiness.h"

#include <algorithm>

#include "enforce/runtime/clock.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/sender.h"
#include "windowing/spin_credit.h"

namespace samerun::agent {
namespace {

SpinCredit spin_credit;

long WaitInKernel(Events& events, std::int64_t timeout) {
  const timespec limit = ToTimespec(timeout);
  control.idle.store(timeout != 0, std::memory_order_relaxed);
  const long count = Raw(SYS_epoll_pwait2, OwnFd(kEpollFd), events.data(), events.size(),
                         timeout == kNever ? nullptr : &limit, nullptr);
  control.idle.store(false, std::memory_order_relaxed);
  return count;
}

long SpinOrSleep(Events& events, std::int64_t timeout) {
  const std::int64_t start = LiveClock(CLOCK_MONOTONIC);
  const auto waited = [start] { return LiveClock(CLOCK_MONOTONIC) - start; };
  if (!spin_credit.ShouldSpin()) {
    const long count = WaitInKernel(events, timeout);
    if (count > 0) spin_credit.NoteSleep(waited());
    return count;
  }
  long count = WaitInKernel(events, 0);
  if (count != 0) return count;
  std::int64_t time = 0;
  while (count == 0 && time < std::min(timeout, SpinCredit::kLongestSpin)) {
    Raw(SYS_sched_yield);  // The client may be on this core.
    count = WaitInKernel(events, 0);
    time = waited();
  }
  spin_credit.NoteSpin(time, count > 0);
  if (count != 0 || time >= timeout) return count;
  return WaitInKernel(events, timeout == kNever ? kNever : timeout - time);
}

long Collect(Events& events, std::int64_t timeout) {
  if (timeout == 0) return state.registered_files == 0 ? 0 : WaitInKernel(events, 0);
  // A lane with nothing else to do sends replies itself.
  if (const long count = sender::HasWaiting() ? WaitInKernel(events, 0) : 0) return count;
  sender::SendWaiting();
  return state.real_time ? SpinOrSleep(events, timeout) : WaitInKernel(events, timeout);
}

}  // namespace

std::uint32_t AwaitEvents(Events& events, std::int64_t timeout) {
  if (control.virtual_clock.on && timeout != 0 && timeout != kNever) {
    // Only a helper's call takes real time.
    const bool helped = !state.awaiting_helpers.empty();
    const std::uint32_t count = helped ? 0 : AwaitEvents(events, 0);
    if (helped) timeout = std::min(timeout, kMillisecond);
    if (count == 0 && !HasMessages()) control.virtual_clock.skew += timeout;
    if (!helped) return count;
  }
  // The rest are the doorbell, and closed files that stay open outside the guest.
  auto* const end =
      std::remove_if(events.begin(), events.begin() + std::max(Collect(events, timeout), 0L),
                     [](const epoll_event& event) { return !FileOfToken(event.data.u64); });
  std::sort(events.begin(), end,
            [](const epoll_event& a, const epoll_event& b) { return a.data.u32 < b.data.u32; });
  return end - events.begin();
}

}  // namespace samerun::agent
