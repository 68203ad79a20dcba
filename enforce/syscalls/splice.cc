// Calls that move bytes from one descriptor to another inside the kernel.
#include <fcntl.h>

#include "enforce/runtime/files.h"
#include "enforce/runtime/replies.h"
#include "enforce/syscalls/transfer.h"

namespace samerun::agent {
namespace {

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
