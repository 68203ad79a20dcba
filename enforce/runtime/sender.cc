#include "enforce/runtime/sender.h"

#include <sys/socket.h>

#include <utility>

#include "enforce/runtime/clock.h"
#include "enforce/runtime/helpers.h"

namespace samerun::agent::sender {
namespace {

// Waking the helper takes time from both cores, which only a request of this length repays.
constexpr std::int64_t kLeastRequestTime = 12'000;

struct alignas(64) Reply {
  std::atomic<bool> sent;
  int fd;
  std::uint32_t size;
  std::array<char, kLargestReply> bytes;
};
std::array<Reply, kRemembered> replies;

// Counts of replies. Either thread may claim the next one.
alignas(64) std::atomic<std::uint32_t> posted;
std::atomic<std::uint32_t> claimed;
alignas(64) std::atomic<bool> helper_awake;
std::uint32_t retired;  // All before have been sent.
std::int64_t last_posted_at;

Reply& At(std::uint32_t count) { return replies[count % kRemembered]; }

bool SendNext() {
  std::uint32_t next = claimed;
  do {
    if (next == posted) return false;
  } while (!claimed.compare_exchange_weak(next, next + 1));
  Reply& reply = At(next);
  // Only a kernel that is short of memory takes less than all. Any other error is the client's
  // going away, which the guest learns from its next call.
  for (std::uint32_t done = 0; done < reply.size;) {
    const long sent = Raw(SYS_sendto, reply.fd, &reply.bytes[done], reply.size - done,
                          MSG_DONTWAIT | MSG_NOSIGNAL, 0, 0);
    const timespec moment = ToTimespec(kMillisecond);
    if (sent == -EAGAIN) {
      Raw(SYS_nanosleep, &moment, nullptr);
    } else {
      done = sent > 0 ? done + sent : reply.size;
    }
  }
  reply.sent.store(true, std::memory_order_release);
  return true;
}

void Serve() {
  helper_awake = true;
  SendWaiting();
  helper_awake = false;
  SendWaiting();
}

// A guest that connects may be its own client, and what it sends to itself must arrive in the next
// window, whatever the timing.
bool MayUseHelper() { return !control.searching && control.connections_made == 0; }

void Retire() {
  while (retired != posted && At(retired).sent.load(std::memory_order_acquire)) ++retired;
}

}  // namespace

std::span<char, kLargestReply> Room() {
  Retire();
  if (posted - retired == kRemembered) Finish();
  return At(posted).bytes;
}

void Post(int fd, std::uint32_t size) {
  Reply& reply = At(posted);
  if (Replaying()) {
    claimed = retired = ++posted;
    return;
  }
  for (std::uint32_t earlier = retired; earlier != posted; ++earlier) {
    if (At(earlier).fd == fd && !At(earlier).sent) Finish();
  }
  reply.sent.store(false, std::memory_order_relaxed);
  reply.fd = fd;
  reply.size = size;
  // A second reply in one window shows that the lane has enough to do.
  const bool backlog = ++posted - claimed > 1;
  const std::int64_t now = LiveClock(CLOCK_MONOTONIC);
  if (now - std::exchange(last_posted_at, now) >= kLeastRequestTime && backlog && !helper_awake &&
      MayUseHelper()) {
    StartOnAnotherCore(Serve);
  }
}

bool HasWaiting() { return claimed != posted; }

void SendWaiting() {
  while (SendNext()) {
  }
}

void Release() {
  if (!helper_awake) {
    SendWaiting();
  } else if (!MayUseHelper()) {
    Finish();
  }
}

void Finish() {
  if (retired == posted) return;
  SendWaiting();
  for (Retire(); retired != posted; Retire()) Raw(SYS_sched_yield);
}

void ForgetHelper() { helper_awake = false; }

}  // namespace samerun::agent::sender
