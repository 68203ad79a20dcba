#include "enforce/runtime/files.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <utility>

#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/scheduler.h"

namespace samerun::agent {
namespace {

constexpr std::uint32_t kReadable = POLLIN | POLLRDNORM;
constexpr std::uint32_t kWritable = POLLOUT | POLLWRNORM;
constexpr std::uint32_t kAlwaysReported = POLLERR | POLLHUP;
constexpr std::uint32_t kAllEvents = kReadable | kWritable | POLLPRI | POLLRDHUP;

std::uint32_t& SlotFor(const Process& process, int fd) {
  return state.descriptors[state.processes.SlotOf(process)][fd];
}

void Unlink(Watch& watch, OwnedWatches& owner) {
  if (watch.file != nullptr) watch.file->watches.Remove(watch);
  owner.Remove(watch);
  state.watches.Free(watch);
}

Watch& NewWatch(File& file, OwnedWatches& owner) {
  Watch* watch = state.watches.Allocate();
  if (watch == nullptr) Fail("the guest waits for more than 524,287 files at once");
  watch->file = &file;
  file.watches.PushBack(*watch);
  owner.PushBack(*watch);
  return *watch;
}

void Release(File& file) {
  if (--file.references > 0) return;
  for (Watch& item : file.items) RemoveItem(item);
  for (Watch& watch : file.watches) {
    // As natively, a thread that waits for a closed descriptor goes on waiting.
    if (watch.epoll != nullptr) {
      RemoveItem(watch);
    } else {
      watch.file = nullptr;
    }
  }
  if (file.arrived) state.arrivals.Remove(file);
  if (file.registered) --state.registered_files;
  if (file.kind == FileKind::kSignals) {
    state.signal_files.EraseIf([&file](const File* other) { return other == &file; });
  }
  state.files.Free(file);
}

template <typename T>
T SocketOption(int fd, int name) {
  T value{};
  socklen_t size = sizeof value;
  Kernel(SYS_getsockopt, fd, SOL_SOCKET, name, &value, &size);
  return value;
}

// False if the descriptor is not open.
bool Classify(File& file, int fd) {
  struct stat status {};
  const std::int64_t type = journal::Input(Tag::kValue, [&] {
    return Failed(Raw(SYS_fstat, fd, &status)) ? -1L : (status.st_mode & S_IFMT) >> 12;
  });
  if (type < 0) return false;
  const mode_t mode = type << 12;
  file.regular = S_ISREG(mode) || S_ISBLK(mode);
  file.socket = S_ISSOCK(mode);
  file.stream_socket = file.socket && SocketOption<int>(fd, SO_TYPE) == SOCK_STREAM;
  const int protocol = file.socket ? SocketOption<int>(fd, SO_PROTOCOL) : 0;
  file.tcp = file.stream_socket && protocol == IPPROTO_TCP;
  file.udp = !file.stream_socket && protocol == IPPROTO_UDP;
  file.kind = file.regular || S_ISDIR(mode) ? FileKind::kPlain : FileKind::kPollable;
  if (file.regular && Journaling()) {
    file.inode = journal::Input(Tag::kValue, [&] { return Mix(status.st_dev, status.st_ino); });
  }
  return true;
}

// A descriptor of this process for the item's file, or -1.
int DescriptorOf(const Watch& item) {
  if (PeekFile(item.fd) == item.file) return item.fd;
  for (int fd = 0; fd < static_cast<int>(ThisProcess().descriptor_end); ++fd) {
    if (PeekFile(fd) == item.file) return fd;
  }
  return -1;
}

std::uint32_t ConnectionEvents(File& file, int fd) {
  if (!file.unsure) return file.ready;
  file.unsure = false;
  const bool has_input = (KernelEvents(fd) & POLLIN) != 0;
  // What is there after a reply is another request, and belongs to another window.
  if (!has_input || file.replied) file.ready &= ~kReadable;
  if (has_input && file.replied && !file.arrived) {
    file.arrived = true;
    state.arrivals.PushBack(file);
  }
  return file.ready;
}

}  // namespace

bool IsOwnDescriptor(int fd) {
  return fd >= 0 && std::ranges::count(ThisProcess().own_fds, fd) > 0;
}

File* PeekFile(int fd) {
  if (static_cast<unsigned>(fd) >= kMaxDescriptors) return nullptr;
  const std::uint32_t slot = state.descriptors[ThisLane().process_slot][fd];
  return slot != 0 ? &state.files[slot] : nullptr;
}

File* FileOf(int fd) {
  File* file = PeekFile(fd);
  if (file != nullptr && file->kind != FileKind::kUnknown) return file;
  if (fd < 0 || IsOwnDescriptor(fd)) return nullptr;
  if (file == nullptr) {
    if (static_cast<unsigned>(fd) >= kMaxDescriptors || AddDescriptor(fd) < 0) return nullptr;
    file = PeekFile(fd);
    file->foreign = true;
  }
  if (Classify(*file, fd)) return file;
  DropDescriptor(ThisProcess(), fd);
  return nullptr;
}

long AddDescriptor(long result, File& file) {
  if (result < 0) return result;
  const int fd = static_cast<int>(result);
  ++file.references;
  if (result >= kMaxDescriptors) {
    Kernel(SYS_close, fd);
    Release(file);
    return -EMFILE;
  }
  Process& process = ThisProcess();
  DropDescriptor(process, fd);
  SlotFor(process, fd) = state.files.SlotOf(file);
  process.descriptor_end = std::max<std::uint32_t>(process.descriptor_end, fd + 1);
  return result;
}

long AddDescriptor(long result) {
  if (result < 0) return result;
  File* file = state.files.Allocate();
  if (file == nullptr) {
    Kernel(SYS_close, result);
    return -ENFILE;
  }
  file->serial = ++state.file_serial;
  return AddDescriptor(result, *file);
}

void DropDescriptor(Process& process, int fd) {
  if (static_cast<unsigned>(fd) >= process.descriptor_end) return;
  std::uint32_t& slot = SlotFor(process, fd);
  if (slot == 0) return;
  File& file = state.files[slot];
  if (file.kind != FileKind::kPlain) state.files_changed = true;
  if (file.kind == FileKind::kPollable && file.socket) state.sockets_changed = true;
  Release(file);
  slot = 0;
}

void CopyDescriptors(const Process& from, Process& to) {
  to.own_fds = from.own_fds;
  to.descriptor_end = from.descriptor_end;
  for (int fd = 0; fd < static_cast<int>(from.descriptor_end); ++fd) {
    const std::uint32_t slot = SlotFor(to, fd) = SlotFor(from, fd);
    if (slot != 0) ++state.files[slot].references;
  }
}

void LearnMode(File& file, int fd) {
  if (file.mode_known) return;
  const long flags = PassWith(MakeCall(SYS_fcntl, fd, F_GETFL), {});
  file.nonblocking = (flags & O_NONBLOCK) != 0;
  file.synchronous = flags >= 0 && (flags & (O_DIRECT | O_DSYNC)) != 0;
  if (file.socket && !file.nonblocking) {
    for (const int name : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      const auto timeout = SocketOption<timeval>(fd, name);
      file.timeouts[name == SO_SNDTIMEO ? 1 : 0] =
          ToNanoseconds(timeout.tv_sec, timeout.tv_usec * 1000);
    }
  }
  file.mode_known = !file.foreign || file.regular;
}

bool Register(File& file, int fd) {
  if (file.registered || file.kind == FileKind::kEpoll || file.kind == FileKind::kSignals) {
    return true;
  }
  if (file.kind == FileKind::kPlain) return false;
  const long result = journal::Input(Tag::kValue, [&] {
    epoll_event event{kAllEvents | EPOLLET,
                      {.u64 = std::uint64_t{file.serial} << 32 | state.files.SlotOf(file)}};
    long added = Raw(SYS_epoll_ctl, OwnFd(kEpollFd), EPOLL_CTL_ADD, fd, &event);
    // Another process has the same file under the same number. A registration outlives the
    // descriptor that it was made with, so any free number serves.
    for (long copy = fd; added == -EEXIST && (copy = Raw(SYS_fcntl, fd, F_DUPFD, copy + 1)) >= 0;) {
      added = Raw(SYS_epoll_ctl, OwnFd(kEpollFd), EPOLL_CTL_ADD, copy, &event);
      Raw(SYS_close, copy);
    }
    return added;
  });
  if (result == -EPERM || result == -EBADF) {
    file.kind = FileKind::kPlain;
    return false;
  }
  if (result < 0) Fail("the kernel refuses to watch another file; raise fs.epoll.max_user_watches");
  file.registered = true;
  ++state.registered_files;
  state.files_changed = true;
  return true;
}

const File* FileOfToken(std::uint64_t token) {
  const File& file = state.files[static_cast<std::uint32_t>(token)];
  return file.registered && file.serial == token >> 32 ? &file : nullptr;
}

void SetReady(File& file, std::uint32_t events) {
  file.ready = events;
  file.unsure = false;
  Notify(file, events);
}

void Notify(File& file, std::uint32_t events) {
  for (Watch* watch = file.watches.front(); watch != nullptr;) {
    Watch* next = watch->on_file.next;
    if (watch->events != 0 && ((watch->events | kAlwaysReported) & events) != 0) {
      if (watch->epoll != nullptr) {
        QueueItem(*watch);
      } else {
        // Waking a thread frees all of its watches, which may include the next one.
        Wake(*watch->thread);
        next = file.watches.front();
      }
    }
    watch = next;
  }
}

void AdmitArrivals() {
  for (File& file : state.arrivals) {
    state.arrivals.Remove(file);
    file.arrived = false;
    SetReady(file, file.ready | kReadable);
  }
}

std::uint32_t KernelEvents(int fd, std::uint32_t wanted, int timeout_ms) {
  return journal::Input(Tag::kValue, [=] {
    pollfd entry{fd, static_cast<short>(wanted & kAllEvents), 0};
    while (Raw(SYS_poll, &entry, 1, timeout_ms) == -EINTR) {
    }
    return entry.revents;
  });
}

std::uint32_t EventsOf(File& file, int fd) {
  switch (file.kind) {
    case FileKind::kConnection:
      return fd < 0 ? file.ready : ConnectionEvents(file, fd);
    case FileKind::kPollable:
      return fd < 0 ? std::exchange(file.ready, 0) : KernelEvents(fd);
    case FileKind::kEpoll:
      while (Watch* item = file.ready_items.front()) {
        if (CheckItem(*item) != 0) return kReadable;
      }
      return 0;
    case FileKind::kSignals:
      return ((Self().pending | ThisProcess().pending) & file.signals) != 0 ? kReadable : 0;
    default:
      return kReadable | kWritable;
  }
}

void WatchFile(File& file, int fd, std::uint32_t events) {
  if (!Register(file, fd)) return;
  Watch& watch = NewWatch(file, Self().watches);
  watch.thread = &Self();
  watch.events = events | kAlwaysReported;
}

WakeReason AwaitFile(File& file, int fd, std::uint32_t events, const Deadline& deadline) {
  WatchFile(file, fd, events);
  return file.kind == FileKind::kPlain ? WakeReason::kReady : Block(Wait::kFile, nullptr, deadline);
}

void DropWatches(Thread& thread) {
  for (Watch& watch : thread.watches) Unlink(watch, thread.watches);
}

Watch* AddItem(File& epoll, File& file, int fd) {
  if (!Register(file, fd)) return nullptr;
  Watch& item = NewWatch(file, epoll.items);
  item.epoll = &epoll;
  item.fd = fd;
  return &item;
}

void RemoveItem(Watch& item) {
  if (item.ready) item.epoll->ready_items.Remove(item);
  Unlink(item, item.epoll->items);
}

void QueueItem(Watch& item) {
  if (!item.ready) item.epoll->ready_items.PushBack(item);
  item.ready = true;
  Notify(*item.epoll, kReadable);
}

std::uint32_t CheckItem(Watch& item) {
  const std::uint32_t events =
      item.events == 0 ? 0 : EventsOf(*item.file, DescriptorOf(item)) & item.events;
  if (events == 0) {
    item.epoll->ready_items.Remove(item);
    item.ready = false;
  }
  return events;
}

}  // namespace samerun::agent
