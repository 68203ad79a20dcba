#include "enforce/search/agent/calls.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <utility>

#include "enforce/runtime/files.h"
#include "enforce/runtime/lifecycle.h"

namespace samerun::agent::search {
namespace {

// clang-format off
// These change nothing but the world, or make a descriptor.
constexpr auto kHarmless = std::to_array<int>({
    SYS_futex, SYS_exit, SYS_exit_group, SYS_sched_yield, SYS_set_robust_list, SYS_rt_sigprocmask,
    SYS_rseq, SYS_clone3, SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime, SYS_gettimeofday,
    SYS_time, SYS_clock_getres, SYS_gettid, SYS_getpid, SYS_getppid, SYS_getuid, SYS_geteuid,
    SYS_getgid, SYS_getegid, SYS_getrandom, SYS_getcpu, SYS_uname, SYS_sysinfo, SYS_getrusage,
    SYS_times, SYS_getrlimit, SYS_getcwd, SYS_rt_sigaction, SYS_rt_sigreturn, SYS_sigaltstack,
    SYS_membarrier, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler,
    SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_dup, SYS_fsync, SYS_fdatasync,
    SYS_msync, SYS_fadvise64, SYS_statfs, SYS_fstatfs, SYS_socket, SYS_getsockname, SYS_getpeername,
    SYS_getpgrp, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_getpriority});

// These only look at what other threads may change.
constexpr auto kLooks = std::to_array<int>({
    SYS_stat, SYS_lstat, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_access, SYS_faccessat,
    SYS_faccessat2, SYS_readlink, SYS_readlinkat, SYS_pread64, SYS_preadv, SYS_select, SYS_pselect6,
    SYS_poll, SYS_ppoll, SYS_wait4, SYS_waitid, SYS_pause, SYS_rt_sigsuspend, SYS_rt_sigpending,
    SYS_rt_sigtimedwait, SYS_getsockopt});

// These make a file that only descriptors lead to.
constexpr auto kMakers = std::to_array<int>({
    SYS_pipe, SYS_pipe2, SYS_socketpair, SYS_eventfd, SYS_eventfd2, SYS_memfd_create,
    SYS_epoll_create, SYS_epoll_create1, SYS_signalfd4});

// What these change ends with the process.
constexpr auto kPrivate = std::to_array<int>({
    SYS_mmap, SYS_munmap, SYS_mprotect, SYS_madvise, SYS_mremap, SYS_brk, SYS_execve, SYS_execveat,
    SYS_close_range, SYS_setsid, SYS_setpgid, SYS_prctl, SYS_arch_prctl, SYS_set_tid_address,
    SYS_sched_setaffinity, SYS_timer_create, SYS_timer_settime, SYS_timer_delete});

// And so does what these change, which can also be put back.
constexpr auto kSettings = std::to_array<int>({
    SYS_chdir, SYS_fchdir, SYS_umask, SYS_alarm, SYS_setitimer});
// clang-format on

bool IsAmong(std::span<const int> numbers, const Call& call) {
  return std::ranges::find(numbers, call.number) != numbers.end();
}

// The thread that last read from each descriptor, or closed it.
std::array<ThreadId, 256> last_readers;

// Whether the call moves on, or takes away, a descriptor that another thread was reading.
bool ReadsAfterAnother(const Call& call) {
  const ThreadId reader = call.number == SYS_close ? ThreadId::kNone : Self().id;
  const ThreadId last = std::exchange(last_readers[call[0] % last_readers.size()], reader);
  return last != ThreadId::kNone && last != Self().id;
}

}  // namespace

bool Forks(const Call& call) {
  return call.number == SYS_fork || call.number == SYS_vfork ||
         (call.number == SYS_clone && (call[0] & CLONE_THREAD) == 0);
}

bool IsHarmless(const Call& call) {
  switch (call.number) {
    case SYS_clone:
    case SYS_fork:
    case SYS_vfork:
      return true;
    case SYS_kill:
    case SYS_tgkill:
      return FindProcess(call.Int(0)) != nullptr;
    case SYS_tkill:
      return FindThread(call.Int(0)) != nullptr;
    case SYS_prctl:
      return call[0] == PR_SET_NAME || call[0] == PR_GET_NAME;
    case SYS_prlimit64:
      return call[2] == 0;
    case SYS_sched_setaffinity:
      return ThisProcess().threads.size() > 1;
    default:
      return IsAmong(kHarmless, call) || IsAmong(kLooks, call) || IsAmong(kMakers, call);
  }
}

bool IsPrivate(const Call& call) { return IsAmong(kPrivate, call) || IsSetting(call); }
bool IsSetting(const Call& call) { return IsAmong(kSettings, call); }

bool OpensToWrite(const Call& call) {
  if (call.number != SYS_open && call.number != SYS_openat) return call.number == SYS_creat;
  return (call.Int(call.number == SYS_open ? 1 : 2) & (O_ACCMODE | O_CREAT | O_TRUNC)) != O_RDONLY;
}

bool IsDiscarded(int fd) {
  const File* file = PeekFile(fd);
  return file != nullptr && file->stream != 0;
}

Sharing SharingOf(const Call& call) {
  if (IsAmong(kHarmless, call) || IsAmong(kMakers, call) || IsPrivate(call)) {
    return Sharing::kNone;
  }
  switch (call.number) {
    case SYS_clone:
    case SYS_fork:
    case SYS_vfork:
    case SYS_prlimit64:
    case SYS_ioctl:
      return Sharing::kNone;
    case SYS_write:
    case SYS_writev:
      return IsDiscarded(call.Int(0)) ? Sharing::kNone : Sharing::kChanges;
    case SYS_open:
    case SYS_openat:
      return OpensToWrite(call) ? Sharing::kChanges : Sharing::kLooks;
    case SYS_read:
    case SYS_readv:
    case SYS_lseek:
    case SYS_getdents64:
    case SYS_close:
      return ReadsAfterAnother(call) ? Sharing::kChanges : Sharing::kLooks;
    default:
      return IsAmong(kLooks, call) ? Sharing::kLooks : Sharing::kChanges;
  }
}

bool CallsForSnapshot(const Call& call, Rewinding rewinding) {
  if (call.number == SYS_clone || Forks(call)) return rewinding != Rewinding::kNever;
  const bool shares =
      call.number == SYS_mmap && (call[3] & MAP_TYPE) != MAP_PRIVATE && (call[2] & PROT_WRITE) != 0;
  return rewinding == Rewinding::kEarly &&
         (shares || IsSetting(call) || call.number == SYS_socket || OpensToWrite(call) ||
          IsAmong(kMakers, call));
}

}  // namespace samerun::agent::search
