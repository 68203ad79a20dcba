// Reads and writes. Each is tried without waiting; if the guest meant to wait, its thread blocks
// and the lane goes on. The descriptor's own flags are never changed for that.
#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>

#include "enforce/runtime/admission.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/mappings.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/requests.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"
#include "enforce/syscalls/quirks.h"

namespace samerun::agent {
namespace {

constexpr std::uint32_t kEnded = POLLRDHUP | POLLHUP | POLLERR;
constexpr int kForeignPatienceMs = 250;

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

long PassWithoutWaiting(const Transfer& transfer) {
  const Call& call = transfer.call;
  const iovec piece{reinterpret_cast<void*>(call[1]), call[2]};
  const bool simple = transfer.data.size == Buffer::kResult;
  const bool has_flags = call.number == SYS_preadv2 || call.number == SYS_pwritev2;
  return Kernel(transfer.sends ? SYS_pwritev2 : SYS_preadv2, call[0],
                simple ? Word(&piece) : call[1], simple ? 1 : call[2],
                transfer.positioned() ? call[3] : ~0UL, 0, (has_flags ? call[5] : 0) | RWF_NOWAIT);
}

// Transfers what can be transferred at once, or answers EAGAIN.
long Attempt(File& file, const Transfer& transfer) {
  const Call& call = transfer.call;
  if (transfer.flags_at != 0) {
    return Pass(call.With(transfer.flags_at, transfer.flags() | MSG_DONTWAIT));
  }
  if (file.mode_known && file.nonblocking) return Pass(call);
  if (file.socket && transfer.data.size == Buffer::kResult) {
    return Kernel(transfer.sends ? SYS_sendto : SYS_recvfrom, call[0], call[1], call[2],
                  MSG_DONTWAIT, 0, 0);
  }
  if (!file.refuses_nowait) {
    const long result = PassWithoutWaiting(transfer);
    if (result != -EOPNOTSUPP) return result;
    file.refuses_nowait = true;
  }
  if ((KernelEvents(transfer.fd()) & (transfer.event() | kEnded | POLLNVAL)) == 0) {
    // Some calls end at once though poll sees nothing, as a read of a FIFO with no writer.
    LearnMode(file, transfer.fd());
    return file.nonblocking ? Pass(call) : -EAGAIN;
  }
  if (!transfer.sends || transfer.Size() <= PIPE_BUF) return MayBlock(call);
  // Poll promises room for only so much.
  iovec piece = transfer.PieceAfter(0);
  piece.iov_len = std::min<std::size_t>(piece.iov_len, PIPE_BUF);
  return MayBlock(transfer.CallFor(piece));
}

long ReadSignals(const File& file, const Call& call) {
  if (call.number != SYS_read || call[2] < sizeof(signalfd_siginfo)) return -EINVAL;
  std::uint64_t count = 0;
  for (siginfo_t info{};
       count < call[2] / sizeof(signalfd_siginfo) && TakeSignal(file.signals, info); ++count) {
    signalfd_siginfo entry{};
    entry.ssi_signo = info.si_signo;
    entry.ssi_code = info.si_code;
    (info.si_code == SI_TIMER ? entry.ssi_tid : entry.ssi_pid) = info.si_pid;
    (info.si_code == SI_TIMER ? entry.ssi_overrun : entry.ssi_uid) = info.si_uid;
    (info.si_signo == SIGCHLD ? entry.ssi_status : entry.ssi_int) = info.si_int;
    entry.ssi_ptr = info.si_code < 0 ? Word(info.si_ptr) : 0;
    if (!(call.Ptr<signalfd_siginfo>(1) + count).Store(entry)) return -EFAULT;
  }
  return count == 0 ? -EAGAIN : static_cast<long>(count * sizeof(signalfd_siginfo));
}

void AdoptPassedDescriptors(const iovec& control_data) {
  const std::uint64_t start = Word(control_data.iov_base);
  cmsghdr header{};
  for (std::uint64_t at = 0;
       at + sizeof header <= control_data.iov_len && GuestPtr<cmsghdr>(start + at).Load(header) &&
       header.cmsg_len >= sizeof header;
       at += CMSG_ALIGN(header.cmsg_len)) {
    if (header.cmsg_level != SOL_SOCKET || header.cmsg_type != SCM_RIGHTS) continue;
    int fd = -1;
    for (std::uint64_t i = sizeof header; i < header.cmsg_len; i += sizeof fd) {
      if (GuestPtr<int>(start + at + i).Load(fd) && AddDescriptor(fd) >= 0)
        PeekFile(fd)->foreign = true;
    }
  }
}

void NoteRequest(File& client, const Transfer& transfer, std::uint64_t size) {
  const iovec head = transfer.PieceAfter(0);
  NoteRequestBytes(client, GuestPtr<std::uint8_t>(Word(head.iov_base)),
                   std::min(head.iov_len, size), size);
}

long ReceiveFromClient(File& file, const Transfer& transfer) {
  if ((transfer.flags() & (MSG_OOB | MSG_ERRQUEUE)) != 0) return Attempt(file, transfer);
  const std::uint32_t events = file.replied ? EventsOf(file, transfer.fd()) : file.ready;
  if ((events & (POLLIN | kEnded)) == 0) return -EAGAIN;
  const bool plain_stream = file.tcp && transfer.Control().iov_len == 0;
  const long result = Attempt(file, transfer);
  const bool consumed = result > 0 && (transfer.flags() & MSG_PEEK) == 0;
  // A short read of TCP has emptied the socket, which saves the call that would say so.
  const bool drained =
      result == -EAGAIN || (consumed && plain_stream && (file.ready & (kEnded | POLLPRI)) == 0 &&
                            Word(result) < transfer.Size());
  if (drained) file.ready &= ~(POLLIN | POLLRDNORM);
  if (drained || consumed) file.unsure = !drained;
  if (consumed) NoteRequest(file, transfer, result);
  return result;
}

long SendToClient(File& file, const Transfer& transfer) {
  const bool plain =
      (transfer.flags() & ~(MSG_DONTWAIT | MSG_NOSIGNAL)) == 0 && transfer.Control().iov_len == 0;
  long result = plain ? HoldReply(file, transfer.call, transfer.data) : 0;
  file.replied = true;
  if (result > 0) return result;
  FlushReplies();
  if (!plain) file.send_credit = 0;
  result = Attempt(file, transfer);
  if (result == -EAGAIN) file.ready &= ~(POLLOUT | POLLWRNORM);
  return result;
}

long AttemptOnStream(File& file, const Transfer& transfer) {
  long result = 0;
  if (file.kind == FileKind::kConnection) {
    result = transfer.sends ? SendToClient(file, transfer) : ReceiveFromClient(file, transfer);
  } else if (file.kind == FileKind::kSignals) {
    return ReadSignals(file, transfer.call);
  } else {
    // It may be another descriptor of a client's socket.
    file.socket ? FlushReplies() : ReleaseReplies();
    result = Attempt(file, transfer);
    if (file.answers && !transfer.sends && result > 0 && (transfer.flags() & MSG_PEEK) == 0) {
      StartServing();
      EndRequest();
      NoteRequest(file, transfer, result);
    }
    state.files_changed = state.files_changed || result >= 0;
    state.sockets_changed = state.sockets_changed || (result > 0 && transfer.sends && file.socket);
  }
  if (result >= 0 && !transfer.sends) AdoptPassedDescriptors(transfer.Control());
  return result;
}

// While the guest's order does not depend on real time, a brief wait for the process at the other
// end of its pipe must not let another thread go first.
bool HoldLaneFor(File& file, const Transfer& transfer) {
  if (state.real_time || !file.foreign || file.slow || state.last_thread_id == 1) return false;
  const std::uint32_t events = KernelEvents(transfer.fd(), transfer.event(), kForeignPatienceMs);
  file.slow = events == 0;
  return !file.slow;
}

// Transfers something, waiting if the guest meant to.
long TransferSome(const Transfer& transfer) {
  Deadline deadline;
  for (bool admitted = false;;) {
    File* file = FileOf(transfer.fd());
    if (file == nullptr) return -EBADF;
    if (file->kind == FileKind::kPlain) return Pass(transfer.call);
    const long result = AttemptOnStream(*file, transfer);
    if (result != -EAGAIN) return result;
    if (!transfer.sends && file->kind == FileKind::kConnection) EndRequest();
    LearnMode(*file, transfer.fd());
    if (file->nonblocking || (transfer.flags() & (MSG_DONTWAIT | MSG_ERRQUEUE)) != 0) {
      // What the guest itself has sent must be there for it to read.
      if (file->kind == FileKind::kConnection && state.sockets_changed && !admitted) {
        admitted = true;
        AwaitAdmission();
        continue;
      }
      Pause();
      return -EAGAIN;
    }
    if (HoldLaneFor(*file, transfer)) continue;
    const std::int64_t timeout = file->timeouts[transfer.sends ? 1 : 0];
    if (timeout > 0 && !deadline) deadline = Deadline::After(timeout);
    const WakeReason reason = AwaitFile(*file, transfer.fd(), transfer.event(), deadline);
    if (reason == WakeReason::kTimeout) return -EAGAIN;
    if (reason == WakeReason::kSignal) return deadline ? kRestartIfUnhandled : kRestartIfAllowed;
  }
}

// Whether a call that has moved only a part would go on waiting in the kernel.
bool WaitsForAll(const Transfer& transfer) {
  File* file = PeekFile(transfer.fd());
  const bool wants_all =
      transfer.sends || (transfer.flags() & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL;
  if (file == nullptr || !wants_all || (transfer.flags() & MSG_DONTWAIT) != 0) return false;
  LearnMode(*file, transfer.fd());
  return !file->nonblocking && (transfer.sends || file->stream_socket);
}

long TransferOnStream(const Transfer& transfer) {
  long done = TransferSome(transfer);
  while (done > 0) {
    const iovec rest = transfer.PieceAfter(done);
    if (rest.iov_len == 0 || !WaitsForAll(transfer)) break;
    const Call call = transfer.CallFor(rest);
    const long more = TransferSome({call, transfer.sends});
    if (more <= 0) break;
    done += more;
  }
  return done;
}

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

// The kernel signals a thread whose write fails in these ways, and the supervisor has queued that.
long WithWriteSignal(long result) {
  if (result == -EPIPE || result == -EFBIG) TakeMessages();
  return result;
}

// A recording must see all that goes to stdout, so there the bytes pass through the agent.
long SendFileByCopy(const Call& call) {
  std::array<char, 4096> bytes{};
  off_t offset = 0;
  if (call[2] != 0 && !call.Ptr<off_t>(2).Load(offset)) return -EFAULT;
  const long size = Kernel(call[2] != 0 ? SYS_pread64 : SYS_read, call[1], bytes.data(),
                           std::min(call[3], bytes.size()), offset);
  const long sent = size > 0 ? Send(MakeCall(SYS_write, call[0], bytes.data(), size)) : size;
  if (call[2] == 0 && sent < size) Kernel(SYS_lseek, call[1], std::max(sent, 0L) - size, SEEK_CUR);
  return sent > 0 ? call.Ptr<off_t>(2).Return(offset + sent, sent) : sent;
}

}  // namespace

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

// sendfile, splice, tee and copy_file_range.
long Splice(const Call& call) {
  const int to_fd = call.Int(call.number == SYS_sendfile ? 0 : call.number == SYS_tee ? 1 : 2);
  const int from_fd = call.Int(call.number == SYS_sendfile ? 1 : 0);
  File* to = FileOf(to_fd);
  if (to == nullptr) return -EBADF;
  if (Journaling() && to->stream != 0) {
    return call.number == SYS_sendfile ? SendFileByCopy(call) : -EINVAL;
  }
  LearnMode(*to, to_fd);
  const bool waits_for_client = to->kind == FileKind::kConnection && !to->nonblocking;
  const long result =
      waits_for_client ? Offload(call, Wait::kCall, SpecOf(call.number)->outputs) : MayBlock(call);
  if ((to = PeekFile(to_fd)) != nullptr && to->kind == FileKind::kConnection) {
    to->replied = true;
    to->send_credit = 0;
    to->unheld_replies = kUnheldAfterPieces;
    if (result == -EAGAIN && (KernelEvents(to_fd) & POLLOUT) == 0)
      to->ready &= ~(POLLOUT | POLLWRNORM);
  } else {
    state.files_changed = state.sockets_changed = true;
  }
  if (File* from = PeekFile(from_fd)) from->unsure = true;
  return WithWriteSignal(result);
}

}  // namespace samerun::agent
