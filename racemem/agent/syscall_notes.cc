#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>

#include "enforce/runtime/files.h"
#include "enforce/runtime/mappings.h"
#include "racemem/agent/notes.h"

namespace samerun::agent::notes {
namespace {

// Channels. Which accepted socket is the peer of which connected one is not known, so all share
// two.
enum : std::uint64_t { kNoChannel, kSignals, kSystemV, kFileLocks, kToServers, kToClients, kFiles };

FileChannels ChannelsOf(int fd) {
  const File* file = PeekFile(fd);
  if (file == nullptr) return {};
  const FileChannels& known = samerun_world.observation.channels[state.files.SlotOf(*file)];
  if (known.serial == file->serial && known.in != kNoChannel) return known;
  const std::uint64_t own = file->inode != 0 ? file->inode : kFiles + file->serial;
  return {file->serial, own, own};
}

// Servers index tables by descriptor, and count on a number not to come back before it is closed.
std::uint64_t ChannelOfNumber(int fd) {
  return ~(std::uint64_t{ThisLane().process_slot} * kMaxDescriptors + fd);
}

void SetChannels(int fd, std::uint64_t in, std::uint64_t out) {
  if (const File* file = PeekFile(fd)) {
    samerun_world.observation.channels[state.files.SlotOf(*file)] = {file->serial, in, out};
  }
}

void ConnectPair(std::uint64_t address) {
  std::array<int, 2> ends{};
  if (!GuestPtr<int>(address).Load(ends.data(), ends.size())) return;
  const std::uint64_t first = ChannelsOf(ends[0]).in;
  const std::uint64_t second = ChannelsOf(ends[1]).in;
  SetChannels(ends[0], first, second);
  SetChannels(ends[1], second, first);
}

bool Waits(const Call& futex) {
  const int command = futex.Int(1) & FUTEX_CMD_MASK;
  return command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET || command == FUTEX_LOCK_PI ||
         command == FUTEX_LOCK_PI2 || command == FUTEX_TRYLOCK_PI;
}

bool IsFileLockCommand(int command) {
  return command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
         command == F_OFD_SETLKW;
}

void NoteMapped(std::uint64_t start, std::uint64_t size) {
  const SharedMapping* shared = SharedMappingAt(start);
  if (shared == nullptr) return Write(NoteKind::kMap, start, PageCeiling(size));
  Write(NoteKind::kMap, start, shared->end - start, shared->object, shared->offset);
}

void NoteCodeChanged(std::uint64_t start, std::uint64_t size) {
  Ask(Request::kObserve, ObserverRequest::kCodeChanged, start, start + size);
}

void AfterClone(std::uint64_t flags, const Call& call) {
  if ((flags & CLONE_VFORK) != 0) return;  // The child has told of itself, in ObserveStart.
  const std::uint32_t child = state.last_thread_id;
  if ((flags & CLONE_THREAD) != 0) return Write(NoteKind::kThread, child, call[1], call[4]);
  Write(NoteKind::kFork, Self().id, child, (flags & CLONE_VM) != 0);
}

}  // namespace

void BeforeSyscall(const Call& call) {
  switch (call.number) {
    case SYS_close:
      Write(NoteKind::kSend, ChannelOfNumber(call.Int(0)));
      [[fallthrough]];
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_pwritev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_shutdown:
    case SYS_epoll_ctl:
    case SYS_mq_timedsend:
      return Write(NoteKind::kSend, ChannelsOf(call.Int(0)).out);
    case SYS_connect:
      SetChannels(call.Int(0), kToClients, kToServers);
      return Write(NoteKind::kSend, kToServers);
    case SYS_futex:
      if (!Waits(call)) Write(NoteKind::kWake, call[0]);
      return;
    case SYS_exit:
      if (Self().clear_tid != 0) Write(NoteKind::kWake, Self().clear_tid);
      return;
    case SYS_kill:
    case SYS_tkill:
    case SYS_tgkill:
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
      return Write(NoteKind::kSend, kSignals);
    case SYS_semop:
    case SYS_semtimedop:
    case SYS_msgsnd:
      return Write(NoteKind::kSend, kSystemV);
    case SYS_fcntl:
      if (!IsFileLockCommand(call.Int(1))) return;
      [[fallthrough]];
    case SYS_flock:
      return Write(NoteKind::kSend, kFileLocks);
    default:
      return;
  }
}

void AfterSyscall(const Call& call, long result) {
  if (call.number == SYS_futex && Waits(call)) Write(NoteKind::kWoken, call[0]);
  if (Failed(result)) return;
  switch (call.number) {
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
    case SYS_preadv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
    case SYS_mq_timedreceive: {
      const File* file = PeekFile(call.Int(0));
      const bool signals = file != nullptr && file->kind == FileKind::kSignals;
      return Write(NoteKind::kReceive, signals ? kSignals : ChannelsOf(call.Int(0)).in);
    }
    case SYS_accept:
    case SYS_accept4:
      SetChannels(static_cast<int>(result), kToServers, kToClients);
      Write(NoteKind::kReceive, ChannelOfNumber(static_cast<int>(result)));
      return Write(NoteKind::kReceive, kToServers);
    case SYS_pipe:
    case SYS_pipe2:
      return ConnectPair(call[0]);
    case SYS_socketpair:
      return ConnectPair(call[3]);
    case SYS_rt_sigtimedwait:
      return OnSignalHandler();
    case SYS_semop:
    case SYS_semtimedop:
    case SYS_msgrcv:
      return Write(NoteKind::kReceive, kSystemV);
    case SYS_fcntl:
      if (!IsFileLockCommand(call.Int(1))) return;
      [[fallthrough]];
    case SYS_flock:
      return Write(NoteKind::kReceive, kFileLocks);
    case SYS_wait4:
      return Write(NoteKind::kReaped, result);
    case SYS_waitid:
      if (siginfo_t info{}; call.Ptr<siginfo_t>(2).Load(info))
        Write(NoteKind::kReaped, info.si_pid);
      return;
    case SYS_clone:
      return AfterClone(call[0], call);
    case SYS_fork:
      return AfterClone(0, call);
    case SYS_mremap:
      Write(NoteKind::kUnmap, call[0], PageCeiling(call[1]));
      return NoteMapped(result, call[2]);
    case SYS_shmat:
      return NoteMapped(result, 0);
    case SYS_munmap:
      return Write(NoteKind::kUnmap, call[0], PageCeiling(call[1]));
    case SYS_mmap:
      if ((call[2] & PROT_EXEC) != 0) NoteCodeChanged(result, call[1]);
      return NoteMapped(result, call[1]);
    case SYS_mprotect:
      if ((call[2] & PROT_EXEC) != 0) NoteCodeChanged(call[0], call[1]);
      return;
    default:
      return;
  }
}

void OnSignalHandler() { Write(NoteKind::kReceive, kSignals); }

}  // namespace samerun::agent::notes
