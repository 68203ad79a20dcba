#pragma once

#include <poll.h>

#include "enforce/runtime/kernel.h"

namespace samerun::agent {

// One read or write, in any of its forms.
struct Transfer {
  Transfer(const Call& call, bool sends)
      : call(call),
        sends(sends),
        data(sends ? SpecOf(call.number)->sent : SpecOf(call.number)->outputs[0]),
        flags_at(call.number == SYS_recvfrom || call.number == SYS_sendto ? 3
                 : data.size == Buffer::kMessage                          ? 2
                                                                          : 0) {}

  int fd() const { return call.Int(0); }
  int flags() const { return flags_at != 0 ? call.Int(flags_at) : 0; }
  std::uint32_t event() const { return sends ? POLLOUT : POLLIN; }
  bool positioned() const {
    const bool optional = call.number == SYS_preadv2 || call.number == SYS_pwritev2;
    return flags_at == 0 && call.number != SYS_read && call.number != SYS_write &&
           call.number != SYS_readv && call.number != SYS_writev && !(optional && call[3] == ~0UL);
  }
  // The contiguous piece that starts `done` bytes in; empty at the end.
  iovec PieceAfter(std::uint64_t done) const {
    iovec found{};
    ForEachPiece(data, call, UINT64_MAX, [&](std::uint64_t address, std::uint64_t size) {
      if (found.iov_len == 0 && done < size) {
        found = {reinterpret_cast<void*>(address + done), size - done};
      }
      done -= std::min(done, size);
    });
    return found;
  }
  std::uint64_t Size() const {
    std::uint64_t total = 0;
    ForEachPiece(data, call, UINT64_MAX, [&](std::uint64_t, std::uint64_t size) { total += size; });
    return total;
  }
  // The simplest call of this kind for one piece.
  Call CallFor(const iovec& piece) const {
    const int number = flags_at != 0 ? (sends ? SYS_sendto : SYS_recvfrom)
                       : sends       ? SYS_write
                                     : SYS_read;
    return MakeCall(number, fd(), piece.iov_base, piece.iov_len, flags(), 0, 0);
  }
  // The control data of a recvmsg or sendmsg.
  iovec Control() const {
    msghdr message{};
    if (data.size != Buffer::kMessage || !call.Ptr<msghdr>(1).Load(message)) return {};
    return {message.msg_control, message.msg_controllen};
  }

  const Call& call;
  bool sends;
  const Buffer& data;
  int flags_at;  // The argument that holds MSG_ flags, or 0.
};

// Makes the call with RWF_NOWAIT.
long PassWithoutWaiting(const Transfer& transfer);
// On a socket, pipe, terminal or signalfd.
long TransferOnStream(const Transfer& transfer);
// Returns `result`. The kernel signals a thread whose write fails with EPIPE or EFBIG, and this
// takes the signal from the supervisor's queue.
long WithWriteSignal(long result);

}  // namespace samerun::agent
