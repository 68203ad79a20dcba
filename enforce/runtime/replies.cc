#include "enforce/runtime/replies.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "enforce/runtime/files.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"

namespace samerun::agent {
namespace {

constexpr std::uint64_t kLargestReply = 4096;
// What the kernel charges for a small packet beyond its bytes. TCP merges those that queue up.
constexpr std::int64_t kTcpOverhead = 64;
constexpr std::int64_t kPacketOverhead = 1024;
constexpr std::uint64_t kWindowsWithoutHolding = 4096;

struct Reply {
  int fd;
  std::uint32_t size;
};

FixedVector<Reply, 32> replies;
std::array<char, 32 * 1024UL> bytes;
std::uint64_t bytes_used;

// A quarter of the send buffer if that is empty, or else nothing.
std::int64_t FreshCredit(int fd) {
  return journal::Input(Tag::kValue, [fd] {
    int queued = 1;
    int capacity = 0;
    socklen_t size = sizeof capacity;
    Raw(SYS_ioctl, fd, SIOCOUTQ, &queued);
    if (queued == 0) Raw(SYS_getsockopt, fd, SOL_SOCKET, SO_SNDBUF, &capacity, &size);
    return std::min(capacity / 4, 256 * 1024);
  });
}

}  // namespace

long HoldReply(File& file, const Call& call, const Buffer& data) {
  std::uint64_t size = 0;
  ForEachPiece(data, call, UINT32_MAX, [&](std::uint64_t, std::uint64_t piece) { size += piece; });
  const std::int64_t cost =
      static_cast<std::int64_t>(size) + (file.tcp ? kTcpOverhead : kPacketOverhead);
  file.send_credit -= cost;
  if (file.replied) file.unheld_replies = kUnheldAfterPieces;
  if (file.unheld_replies > 0) {
    --file.unheld_replies;
    return 0;
  }
  if (file.shut || !file.stream_socket || size == 0 || size > kLargestReply ||
      ThisLane().borrowed || (file.ready & (POLLHUP | POLLERR | POLLRDHUP | POLLOUT)) != POLLOUT ||
      state.admissions < state.defer_replies_from) {
    return 0;
  }
  const bool again = std::ranges::count(replies, call.Int(0), &Reply::fd) > 0;
  if (again || replies.full() || bytes_used + size > bytes.size()) FlushReplies();
  if (file.send_credit < 0) file.send_credit = FreshCredit(call.Int(0)) - cost;
  if (file.send_credit < 0) return 0;
  std::uint64_t end = bytes_used;
  bool readable = true;
  ForEachPiece(data, call, size, [&](std::uint64_t address, std::uint64_t piece) {
    readable = readable && GuestPtr<char>(address).Load(&bytes[end], piece);
    end += piece;
  });
  if (!readable) return 0;
  bytes_used = end;
  replies.PushBack({call.Int(0), static_cast<std::uint32_t>(size)});
  control.replies_waiting.store(true, std::memory_order_relaxed);
  return static_cast<long>(size);
}

void FlushReplies() {
  if (replies.empty()) return;
  const char* next = bytes.data();
  for (const Reply& reply : replies) {
    const char* const end = next + reply.size;
    // Only a kernel that is short of memory takes less than all. Any other error is the client's
    // going away, which the guest learns from its next call.
    while (next < end) {
      const long sent =
          Kernel(SYS_sendto, reply.fd, next, end - next, MSG_DONTWAIT | MSG_NOSIGNAL, 0, 0);
      if (sent == -EAGAIN) {
        const timespec moment = ToTimespec(kMillisecond);
        if (!Replaying()) Raw(SYS_nanosleep, &moment, nullptr);
      } else {
        next = sent > 0 ? next + sent : end;
      }
    }
  }
  replies.Truncate(0);
  bytes_used = 0;
  control.replies_waiting.store(false, std::memory_order_relaxed);
}

void NoteLongStep() {
  if (!replies.empty()) state.defer_replies_from = state.admissions + kWindowsWithoutHolding;
}

}  // namespace samerun::agent
