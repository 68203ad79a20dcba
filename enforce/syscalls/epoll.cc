// The guest's epoll instances live in the agent. Each has a real descriptor that stays empty.
#include <sys/epoll.h>

#include "enforce/runtime/admission.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/requests.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"
#include "enforce/syscalls/quirks.h"

namespace samerun::agent {
namespace {

// Whether `inner` would be reached again through the instances that watch `outer`.
bool WouldLoop(const File& outer, const File& inner, int depth = 0) {
  constexpr int kDeepestNesting = 5;
  if (&outer == &inner || depth == kDeepestNesting) return true;
  for (const Watch& watch : outer.watches) {
    if (watch.epoll != nullptr && WouldLoop(*watch.epoll, inner, depth + 1)) return true;
  }
  return false;
}

// Every waiter is woken all the same, which EPOLLEXCLUSIVE allows.
bool MisusesExclusive(int operation, std::uint32_t events, const File& file, const Watch* item) {
  constexpr std::uint32_t kAllowed =
      EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE;
  if (operation == EPOLL_CTL_MOD)
    return ((events | (item != nullptr ? item->events : 0)) & EPOLLEXCLUSIVE) != 0;
  return (events & EPOLLEXCLUSIVE) != 0 &&
         (file.kind == FileKind::kEpoll || (events & ~kAllowed) != 0);
}

long Collect(File& epoll, GuestPtr<epoll_event> out, int capacity) {
  int count = 0;
  for (std::uint32_t left = epoll.ready_items.size(); left > 0 && count < capacity; --left) {
    Watch& item = *epoll.ready_items.front();
    const std::uint32_t events = CheckItem(item);
    if (events == 0) continue;
    if (!(out + count).Store({events, {.u64 = item.data}})) return count > 0 ? count : -EFAULT;
    ++count;
    epoll.ready_items.Remove(item);
    item.ready = (item.events & (EPOLLET | EPOLLONESHOT)) == 0;
    if (item.ready) epoll.ready_items.PushBack(item);
    if ((item.events & EPOLLONESHOT) != 0) item.events = 0;
  }
  return count;
}

}  // namespace

long EpollCreate(const Call& call) {
  const long fd = AddDescriptor(Pass(call));
  if (fd >= 0) PeekFile(static_cast<int>(fd))->kind = FileKind::kEpoll;
  return fd;
}

long EpollControl(const Call& call) {
  const int operation = call.Int(1);
  const int fd = call.Int(2);
  epoll_event event{};
  if (operation != EPOLL_CTL_DEL && !call.Ptr<epoll_event>(3).Load(event)) return -EFAULT;
  File* epoll = FileOf(call.Int(0));
  File* file = FileOf(fd);
  if (epoll == nullptr || file == nullptr) return -EBADF;
  if (file->kind == FileKind::kPlain) return -EPERM;
  if (epoll->kind != FileKind::kEpoll || epoll == file) return -EINVAL;
  Watch* item = nullptr;
  for (Watch& watch : file->watches) {
    if (watch.epoll == epoll && watch.fd == fd) item = &watch;
  }
  if (!KeepsFirstQuirks() && MisusesExclusive(operation, event.events, *file, item)) return -EINVAL;
  if (operation == EPOLL_CTL_ADD) {
    if (item != nullptr) return -EEXIST;
    if (file->kind == FileKind::kEpoll && WouldLoop(*epoll, *file)) return -ELOOP;
    item = AddItem(*epoll, *file, fd);
    if (item == nullptr) return -EPERM;
  } else if (operation != EPOLL_CTL_MOD && operation != EPOLL_CTL_DEL) {
    return -EINVAL;
  } else if (item == nullptr) {
    return -ENOENT;
  } else if (operation == EPOLL_CTL_DEL) {
    RemoveItem(*item);
    return 0;
  }
  item->events = event.events | EPOLLERR | EPOLLHUP;
  item->data = event.data.u64;
  if (file->kind != FileKind::kConnection || (file->ready & item->events) != 0) QueueItem(*item);
  return 0;
}

long EpollWait(const Call& call) {
  if (call.Int(2) <= 0) return -EINVAL;
  std::int64_t timeout = call.Int(3) < 0 ? kNever : call.Int(3) * kMillisecond;
  if (call.number == SYS_epoll_pwait2) {
    timeout = call[3] != 0 ? LoadTimespec(call.Ptr<timespec>(3)) : kNever;
    if (timeout < 0) return timeout;
  }
  if (call.number != SYS_epoll_wait) {
    if (const long error = SetMaskForCall(call.Ptr<SignalSet>(4), call[5])) return error;
  }
  EndRequest();
  Deadline deadline;
  for (bool first = true, expired = timeout == 0;; first = false) {
    File* epoll = FileOf(call.Int(0));
    if (epoll == nullptr) return -EBADF;
    if (epoll->kind != FileKind::kEpoll) return -EINVAL;
    // An answer that does not wait must hold what the guest has made ready, and must not keep
    // input out for ever.
    const bool has_items = !epoll->ready_items.empty();
    if (first && (has_items ? state.files_changed : expired)) {
      AwaitAdmission();
      continue;
    }
    const long count = Collect(*epoll, call.Ptr<epoll_event>(1), call.Int(2));
    if (count != 0 || expired) return count;
    if (timeout != kNever && !deadline) deadline = Deadline::After(timeout);
    const WakeReason reason = AwaitFile(*epoll, call.Int(0), EPOLLIN, deadline);
    if (reason == WakeReason::kSignal) return kRestartIfUnhandled;
    expired = reason == WakeReason::kTimeout;
  }
}

}  // namespace samerun::agent
