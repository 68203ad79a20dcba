// Reads and writes, and what they do to files on disk.
#include "enforce/syscalls/transfer.h"

#include <climits>

#include "enforce/runtime/admission.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/mappings.h"
#include "enforce/runtime/replies.h"
#include "enforce/syscalls/quirks.h"

namespace samerun::agent {
namespace {

// Reads from the page cache on the lane, and from the disk on a helper.
long ReadCachedFirst(File& file, const Transfer& transfer) {
  const Call& call = transfer.call;
  std::uint64_t done = 0;
  for (;;) {
    const Call rest = call.With(1, call[1] + done).With(2, call[2] - done).With(3, call[3] + done);
    long result = PassWithoutWaiting({rest, false});
    file.refuses_nowait = result == -EOPNOTSUPP;
    const bool finished = result <= 0;
    if (result == -EAGAIN) result = OnDisk(rest);
    if (result == -EOPNOTSUPP) result = Pass(rest);
    if (result < 0 && done == 0) return result;
    done += std::max(result, 0L);
    if (finished || done == call[2]) return static_cast<long>(done);
  }
}

long TransferOnFile(File& file, const Transfer& transfer) {
  const Call& call = transfer.call;
  if (!file.regular) return Pass(call);
  LearnMode(file, transfer.fd());
  if (file.synchronous) return OnDisk(call);
  // What is cached differs from run to run, so only a guest that goes by real time may depend on
  // it.
  const bool may_yield = state.real_time && !file.refuses_nowait && call.number == SYS_pread64;
  return may_yield ? ReadCachedFirst(file, transfer) : MayBlock(call);
}

long TransferAny(File& file, const Transfer& transfer) {
  const bool is_stream = file.kind != FileKind::kPlain && file.kind != FileKind::kEpoll;
  const bool empty =
      transfer.data.size == Buffer::kResult && transfer.call[2] == 0 && transfer.flags_at == 0;
  if (is_stream && !transfer.positioned() && !empty) return TransferOnStream(transfer);
  if (transfer.sends) ReleaseReplies();
  return TransferOnFile(file, transfer);
}

void Echo(int stream, const Transfer& transfer, long size) {
  if (state.points < control.debugger.muted_before) return;
  ForEachPiece(transfer.data, transfer.call, size,
               [stream](std::uint64_t address, std::uint64_t left) {
                 while (left > 0) {
                   const long written = Raw(SYS_write, stream, address, left);
                   pollfd entry{stream, POLLOUT, 0};
                   if (written == -EAGAIN) Raw(SYS_poll, &entry, 1, -1);
                   if (written < 0 && written != -EAGAIN && written != -EINTR) return;
                   address += std::max(written, 0L);
                   left -= std::max(written, 0L);
                 }
               });
}

}  // namespace

long PassWithoutWaiting(const Transfer& transfer) {
  const Call& call = transfer.call;
  const iovec piece{reinterpret_cast<void*>(call[1]), call[2]};
  const bool simple = transfer.data.size == Buffer::kResult;
  const bool has_flags = call.number == SYS_preadv2 || call.number == SYS_pwritev2;
  return Kernel(transfer.sends ? SYS_pwritev2 : SYS_preadv2, call[0],
                simple ? Word(&piece) : call[1], simple ? 1 : call[2],
                transfer.positioned() ? call[3] : ~0UL, 0, (has_flags ? call[5] : 0) | RWF_NOWAIT);
}

long WithWriteSignal(long result) {
  if (result == -EPIPE || result == -EFBIG) TakeMessages();
  return result;
}

long Receive(const Call& call) {
  File* file = FileOf(call.Int(0));
  return file != nullptr ? TransferAny(*file, {call, false}) : -EBADF;
}

long Send(const Call& call) {
  File* file = FileOf(call.Int(0));
  if (file == nullptr) return -EBADF;
  if (Thread* named = file->names_thread != 0 ? FindThread(file->names_thread) : nullptr) {
    return NameThread(*named, call.Ptr<char>(1), call[2]) < 0 ? -EFAULT
                                                              : static_cast<long>(call[2]);
  }
  const Transfer transfer(call, true);
  const int stream = file->stream;
  const long result = TransferAny(*file, transfer);
  if (Replaying() && stream != 0 && result > 0) Echo(stream, transfer, result);
  if (file->regular) NoteFileWritten(*file, call, result);
  return WithWriteSignal(result);
}

// truncate, ftruncate and fallocate.
long Resize(const Call& call) {
  const long result = call.number == SYS_fallocate ? OnDisk(call) : Pass(call);
  return KeepsFirstQuirks() ? result : WithWriteSignal(result);
}

// recvmmsg and sendmmsg, as one call for each message.
long TransferMany(const Call& call) {
  int flags = call.Int(3);
  long count = 0;
  for (; count < call.Int(2) && count < IOV_MAX; ++count) {
    const std::uint64_t message = (call.Ptr<mmsghdr>(1) + count).address();
    const long result =
        call.number == SYS_sendmmsg
            ? Send(MakeCall(SYS_sendmsg, call[0], message, flags))
            : Receive(MakeCall(SYS_recvmsg, call[0], message, flags & ~MSG_WAITFORONE));
    if (result < 0) return count > 0 ? count : result;
    GuestPtr<unsigned>(message + offsetof(mmsghdr, msg_len)).Store(result);
    if ((flags & MSG_WAITFORONE) != 0) flags |= MSG_DONTWAIT;
  }
  return count;
}

}  // namespace samerun::agent
