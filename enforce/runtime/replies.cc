#include "enforce/runtime/replies.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "enforce/runtime/files.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/sender.h"

namespace samerun::agent {
namespace {

constexpr std::uint64_t kMostBytesHeld = 32 * 1024UL;
// What the kernel charges for a small packet beyond its bytes. TCP merges those that queue up.
constexpr std::int64_t kTcpOverhead = 64;
constexpr std::int64_t kPacketOverhead = 1024;
constexpr std::uint64_t kWindowsWithoutHolding = 4096;
constexpr std::int64_t kTimeWithoutHolding = 200 * kMillisecond;

struct Reply {
  int fd;
  std::span<const char> bytes;
};

FixedVector<Reply, sender::kRemembered / 2> replies;
std::uint64_t bytes_used;
std::int64_t last_long_step;  // Live.

// A quarter of the send buffer if that is empty, or else nothing.
std::int64_t FreshCredit(int fd) {
  return journal::Input(Tag::kValue, [fd] {
    sender::Finish();
    int queued = 1;
    int capacity = 0;
    socklen_t size = sizeof capacity;
    Raw(SYS_ioctl, fd, SIOCOUTQ, &queued);
    if (queued == 0) Raw(SYS_getsockopt, fd, SOL_SOCKET, SO_SNDBUF, &capacity, &size);
    return std::min(capacity / 4, 256 * 1024);
  });
}

// A replay checks each reply, as if it were sent now.
void JournalReplies() {
  for (Reply& reply : replies) {
    while (Journaling() && !reply.bytes.empty()) {
      const long size = std::ssize(reply.bytes);
      const long sent =
          JournalResult(MakeCall(SYS_sendto, reply.fd, reply.bytes.data(), size), size);
      if (sent != -EAGAIN)
        reply.bytes = reply.bytes.subspan(sent > 0 ? std::min(sent, size) : size);
    }
  }
  replies.Truncate(0);
  bytes_used = 0;
  control.replies_waiting.store(false, std::memory_order_relaxed);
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
  if (file.shut || !file.stream_socket || size == 0 || size > sender::kLargestReply ||
      ThisLane().borrowed || (file.ready & (POLLHUP | POLLERR | POLLRDHUP | POLLOUT)) != POLLOUT ||
      state.admissions < state.defer_replies_from) {
    return 0;
  }
  const bool again = std::ranges::count(replies, call.Int(0), &Reply::fd) > 0;
  if (again || replies.full() || bytes_used + size > kMostBytesHeld) ReleaseReplies();
  if (file.send_credit < 0) file.send_credit = FreshCredit(call.Int(0)) - cost;
  if (file.send_credit < 0) return 0;
  const std::span<char> bytes = sender::Room();
  std::uint64_t end = 0;
  bool readable = true;
  ForEachPiece(data, call, size, [&](std::uint64_t address, std::uint64_t piece) {
    readable = readable && GuestPtr<char>(address).Load(bytes.data() + end, piece);
    end += piece;
  });
  if (!readable) return 0;
  bytes_used += size;
  replies.PushBack({call.Int(0), bytes.first(size)});
  sender::Post(call.Int(0), size);
  control.replies_waiting.store(true, std::memory_order_relaxed);
  return static_cast<long>(size);
}

void ReleaseReplies() {
  if (replies.empty()) return;
  JournalReplies();
  sender::Release();
}

void FlushReplies() {
  if (!replies.empty()) JournalReplies();
  sender::Finish();
}

void NoteLongStep() {
  if (!replies.empty()) state.defer_replies_from = state.admissions + kWindowsWithoutHolding;
  if (!Replaying()) last_long_step = LiveClock(CLOCK_MONOTONIC);
}

bool MayHoldAgain() {
  return state.admissions < state.defer_replies_from && !Replaying() &&
         LiveClock(CLOCK_MONOTONIC) - last_long_step > kTimeWithoutHolding;
}

void HoldAgain() { state.defer_replies_from = 0; }

}  // namespace samerun::agent
