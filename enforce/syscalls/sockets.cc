#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>

#include "enforce/runtime/files.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/requests.h"
#include "enforce/runtime/scheduler.h"

namespace samerun::agent {
namespace {

// Waits for a blocking socket as the kernel would. Returns 0, or the call's result.
long AwaitSocket(int fd, std::uint32_t event, long timeout_result) {
  Deadline deadline;
  while (KernelEvents(fd, event) == 0) {
    File* file = FileOf(fd);
    if (file == nullptr) return -EBADF;
    const std::int64_t timeout = file->timeouts[event == POLLOUT ? 1 : 0];
    if (timeout > 0 && !deadline) deadline = Deadline::After(timeout);
    const WakeReason reason = AwaitFile(*file, fd, event, deadline);
    if (reason == WakeReason::kTimeout) return timeout_result;
    if (reason == WakeReason::kSignal) return deadline ? kRestartIfUnhandled : kRestartIfAllowed;
  }
  return 0;
}

long StartConnecting(const Call& call) {
  const long flags = Kernel(SYS_fcntl, call[0], F_GETFL);
  Kernel(SYS_fcntl, call[0], F_SETFL, flags | O_NONBLOCK);
  const long result = Pass(call);
  Kernel(SYS_fcntl, call[0], F_SETFL, flags);
  return result;
}

}  // namespace

long Bind(const Call& call) {
  File* file = FileOf(call.Int(0));
  sockaddr_in address{};  // The port is in the same place for IPv6.
  const long result = Pass(call);
  if (result == 0 && file != nullptr && file->udp && call.Ptr<sockaddr_in>(1).Load(address)) {
    file->answers = address.sin_port != 0;
  }
  return result;
}

long Accept(const Call& call) {
  File* listener = FileOf(call.Int(0));
  if (listener == nullptr) return -EBADF;
  EndRequest();
  LearnMode(*listener, call.Int(0));
  const bool stream = listener->stream_socket;
  const bool tcp = listener->tcp;
  if (listener->socket && !listener->nonblocking) {
    if (const long error = AwaitSocket(call.Int(0), POLLIN, -EAGAIN)) return error;
  }
  const long result = AddDescriptor(MayBlock(call));
  if (result < 0) return result;
  const int fd = static_cast<int>(result);
  File& file = *PeekFile(fd);
  file.kind = FileKind::kConnection;
  file.socket = true;
  file.stream_socket = stream;
  file.tcp = tcp;
  file.ready = POLLOUT | POLLWRNORM;
  file.nonblocking = call.number == SYS_accept4 && (call[3] & SOCK_NONBLOCK) != 0;
  file.mode_known = file.nonblocking;
  Register(file, fd);
  StartServing();
  return result;
}

long Connect(const Call& call) {
  File* file = FileOf(call.Int(0));
  if (file == nullptr) return -EBADF;
  LearnMode(*file, call.Int(0));
  state.files_changed = true;
  file->answers = false;
  const long result = file->nonblocking ? Pass(call) : StartConnecting(call);
  if (file->stream_socket && (result == 0 || result == -EINPROGRESS || result == -EAGAIN)) {
    ++control.connections_made;
  }
  if (file->nonblocking) return result;
  // A Unix socket whose listener has a full backlog gives no event when there is room.
  if (result == -EAGAIN) return Offload(call, Wait::kCall, {});
  if (result != -EINPROGRESS && result != -EALREADY) return result;
  if (const long error = AwaitSocket(call.Int(0), POLLOUT, -EINPROGRESS)) return error;
  return StartConnecting(call);
}

long SetSocketOption(const Call& call) {
  File* file = PeekFile(call.Int(0));
  if (file != nullptr && call.Int(1) == SOL_SOCKET) {
    file->mode_known = file->mode_known && file->nonblocking;
    file->send_credit = 0;
  }
  return Pass(call);
}

long Shutdown(const Call& call) {
  const long result = Pass(call);
  state.files_changed = state.sockets_changed = true;
  File* file = PeekFile(call.Int(0));
  if (result == 0 && file != nullptr) file->shut = true;
  return result;
}

}  // namespace samerun::agent
