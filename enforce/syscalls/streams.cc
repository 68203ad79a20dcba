// Reads and writes that may have to wait. Each is tried without waiting; if the guest meant to
// wait, its thread blocks and the lane goes on. The descriptor's own flags are never changed for
// that.
#include <sys/signalfd.h>

#include <climits>

#include "enforce/runtime/admission.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/requests.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"
#include "enforce/syscalls/transfer.h"

namespace samerun::agent {
namespace {

constexpr std::uint32_t kEnded = POLLRDHUP | POLLHUP | POLLERR;
constexpr int kForeignPatienceMs = 250;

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

}  // namespace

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

}  // namespace samerun::agent
