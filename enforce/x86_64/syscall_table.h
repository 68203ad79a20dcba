// One row for each syscall drives the agent, recording and replay. A call with no row
// goes to the kernel under `run`, and answers ENOSYS while recording, since its outputs are
// unknown.
#pragma once

#include <mqueue.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/timex.h>
#include <sys/utsname.h>

#include <csignal>

#include "enforce/syscalls/handlers.h"

namespace samerun::agent {

// Newer than the system's headers.
inline constexpr int kSysFchmodat2 = 452;
inline constexpr int kSysFutexWake = 454;
inline constexpr int kSysFutexWait = 455;
inline constexpr int kSysFutexRequeue = 456;
inline constexpr int kSyscallLimit = 512;

inline constexpr Buffer kVector{Buffer::kVector, 1};
inline constexpr Buffer kMessage{Buffer::kMessage, 1};

inline constexpr SyscallSpec kSyscalls[] = {
    // Reading and writing.
    {SYS_read, Receive, kKeepsReplies, {Result(1, 2)}},
    {SYS_pread64, Receive, kKeepsReplies, {Result(1, 2)}},
    {SYS_readv, Receive, kKeepsReplies, {kVector}},
    {SYS_preadv, Receive, kKeepsReplies, {kVector}},
    {SYS_preadv2, Receive, kKeepsReplies, {kVector}},
    {SYS_recvfrom, Receive, kKeepsReplies, {Result(1, 2), LengthAt(4, 5)}},
    {SYS_recvmsg, Receive, kKeepsReplies, {kMessage}},
    {SYS_recvmmsg, TransferMany},
    {SYS_write, Send, kKeepsReplies, {}, Result(1, 2)},
    {SYS_pwrite64, Send, kKeepsReplies, {}, Result(1, 2)},
    {SYS_writev, Send, kKeepsReplies, {}, kVector},
    {SYS_pwritev, Send, kKeepsReplies, {}, kVector},
    {SYS_pwritev2, Send, kKeepsReplies, {}, kVector},
    {SYS_sendto, Send, kKeepsReplies, {}, Result(1, 2)},
    {SYS_sendmsg, Send, kKeepsReplies, {}, kMessage},
    {SYS_sendmmsg, TransferMany},
    {SYS_sendfile, Splice, kPlainCall, {Struct<off_t>(2)}},
    {SYS_splice, Splice, kPlainCall, {Struct<off_t>(1), Struct<off_t>(3)}},
    {SYS_copy_file_range, Splice, kPlainCall, {Struct<off_t>(1), Struct<off_t>(3)}},
    {SYS_tee, Splice},
    {SYS_lseek, Pass, kKeepsReplies},

    // Waiting for files.
    {SYS_poll, Poll, kKeepsReplies, {Counted(0, 1, sizeof(pollfd))}},
    {SYS_ppoll, Poll, kKeepsReplies},
    {SYS_select, Select, kKeepsReplies},
    {SYS_pselect6, Select, kKeepsReplies},
    {SYS_epoll_create, EpollCreate},
    {SYS_epoll_create1, EpollCreate},
    {SYS_epoll_ctl, EpollControl, kKeepsReplies},
    {SYS_epoll_wait, EpollWait, kKeepsReplies},
    {SYS_epoll_pwait, EpollWait, kKeepsReplies},
    {SYS_epoll_pwait2, EpollWait, kKeepsReplies},

    // Descriptors.
    {SYS_open, Open},
    {SYS_openat, Open},
    {SYS_openat2, MayBlock, kReturnsFd},
    {SYS_creat, MayBlock, kReturnsFd},
    {SYS_open_by_handle_at, MayBlock, kReturnsFd},
    {SYS_close, Close},
    {SYS_close_range, CloseRange},
    {SYS_dup, Duplicate},
    {SYS_dup2, Duplicate},
    {SYS_dup3, Duplicate},
    {SYS_pipe, DescriptorPair, kPlainCall, {Fixed(0, 8)}},
    {SYS_pipe2, DescriptorPair, kPlainCall, {Fixed(0, 8)}},
    {SYS_socketpair, DescriptorPair, kPlainCall, {Fixed(3, 8)}},
    {SYS_fcntl, Fcntl},
    {SYS_ioctl, Ioctl},
    {SYS_flock, Flock},
    {SYS_eventfd, Pass, kReturnsFd},
    {SYS_eventfd2, Pass, kReturnsFd},
    {SYS_memfd_create, Pass, kReturnsFd},
    {SYS_pidfd_open, Pass, kReturnsFd},
    {SYS_pidfd_getfd, Pass, kReturnsFd},
    {SYS_inotify_init, Pass, kReturnsFd},
    {SYS_inotify_init1, Pass, kReturnsFd},
    {SYS_inotify_add_watch, Pass},
    {SYS_inotify_rm_watch, Pass},

    // Sockets.
    {SYS_socket, Pass, kReturnsFd},
    {SYS_bind, Bind},
    {SYS_listen, Pass},
    {SYS_accept, Accept, kPlainCall, {LengthAt(1, 2)}},
    {SYS_accept4, Accept, kPlainCall, {LengthAt(1, 2)}},
    {SYS_connect, Connect},
    {SYS_shutdown, Shutdown},
    {SYS_getsockname, Pass, kKeepsReplies, {LengthAt(1, 2)}},
    {SYS_getpeername, Pass, kKeepsReplies, {LengthAt(1, 2)}},
    {SYS_getsockopt, Pass, kPlainCall, {LengthAt(3, 4)}},
    {SYS_setsockopt, SetSocketOption},

    // The disk.
    {SYS_fsync, OnDisk},
    {SYS_fdatasync, OnDisk},
    {SYS_sync, OnDisk},
    {SYS_syncfs, OnDisk},
    {SYS_sync_file_range, OnDisk},
    {SYS_msync, OnDisk},
    {SYS_fallocate, Resize},
    {SYS_readahead, OnDisk},
    {SYS_fadvise64, Pass},
    {SYS_truncate, Resize},
    {SYS_ftruncate, Resize},

    // Names and attributes of files.
    {SYS_stat, Pass, kPlainCall, {Struct<struct stat>(1)}},
    {SYS_lstat, Pass, kPlainCall, {Struct<struct stat>(1)}},
    {SYS_fstat, Pass, kPlainCall, {Struct<struct stat>(1)}},
    {SYS_newfstatat, Pass, kPlainCall, {Struct<struct stat>(2)}},
    {SYS_statx, Pass, kPlainCall, {Struct<struct statx>(4)}},
    {SYS_statfs, Pass, kPlainCall, {Struct<struct statfs>(1)}},
    {SYS_fstatfs, Pass, kPlainCall, {Struct<struct statfs>(1)}},
    {SYS_getdents, Pass, kPlainCall, {Result(1, 2)}},
    {SYS_getdents64, Pass, kPlainCall, {Result(1, 2)}},
    {SYS_getcwd, Pass, kPlainCall, {Result(0, 1)}},
    {SYS_readlink, ReadLink, kPlainCall, {Result(1, 2)}},
    {SYS_readlinkat, Pass, kPlainCall, {Result(2, 3)}},
    {SYS_getxattr, Pass, kPlainCall, {Result(2, 3)}},
    {SYS_lgetxattr, Pass, kPlainCall, {Result(2, 3)}},
    {SYS_fgetxattr, Pass, kPlainCall, {Result(2, 3)}},
    {SYS_listxattr, Pass, kPlainCall, {Result(1, 2)}},
    {SYS_llistxattr, Pass, kPlainCall, {Result(1, 2)}},
    {SYS_flistxattr, Pass, kPlainCall, {Result(1, 2)}},
    {SYS_setxattr, Pass},
    {SYS_lsetxattr, Pass},
    {SYS_fsetxattr, Pass},
    {SYS_removexattr, Pass},
    {SYS_lremovexattr, Pass},
    {SYS_fremovexattr, Pass},
    {SYS_access, Pass},
    {SYS_faccessat, Pass},
    {SYS_faccessat2, Pass},
    {SYS_chdir, Pass},
    {SYS_fchdir, Pass},
    {SYS_chroot, Pass},
    {SYS_umask, Pass},
    {SYS_rename, Pass},
    {SYS_renameat, Pass},
    {SYS_renameat2, Pass},
    {SYS_mkdir, Pass},
    {SYS_mkdirat, Pass},
    {SYS_rmdir, Pass},
    {SYS_link, Pass},
    {SYS_linkat, Pass},
    {SYS_symlink, Pass},
    {SYS_symlinkat, Pass},
    {SYS_unlink, Pass},
    {SYS_unlinkat, Pass},
    {SYS_mknod, Pass},
    {SYS_mknodat, Pass},
    {SYS_chmod, Pass},
    {SYS_fchmod, Pass},
    {SYS_fchmodat, Pass},
    {kSysFchmodat2, Pass},
    {SYS_chown, Pass},
    {SYS_fchown, Pass},
    {SYS_lchown, Pass},
    {SYS_fchownat, Pass},
    {SYS_utime, Pass},
    {SYS_utimes, Pass},
    {SYS_futimesat, Pass},
    {SYS_utimensat, Pass},
    {SYS_mount, Pass},
    {SYS_umount2, Pass},
    {SYS_pivot_root, Pass},

    // Memory.
    {SYS_mmap, Mmap, kKeepsReplies},
    {SYS_munmap, Munmap, kKeepsReplies},
    {SYS_mremap, Mremap, kKeepsReplies},
    {SYS_brk, Brk, kKeepsReplies},
    {SYS_mprotect, ChangeMemory, kKeepsReplies},
    {SYS_madvise, ChangeMemory, kKeepsReplies},
    {SYS_mincore, Mincore},
    {SYS_mlockall, LockAllMemory},
    {SYS_mlock, Pass},
    {SYS_mlock2, Pass},
    {SYS_munlock, Pass},
    {SYS_munlockall, Pass},
    {SYS_mbind, Pass},
    {SYS_set_mempolicy, Pass},
    {SYS_get_mempolicy, GetMemoryPolicy},
    {SYS_membarrier, Pass},
    {SYS_shmget, Pass},
    {SYS_shmat, AttachSegment},
    {SYS_shmdt, DetachSegment},

    // Queues and semaphores between processes.
    {SYS_shmctl, IpcControl},
    {SYS_semctl, IpcControl},
    {SYS_msgctl, IpcControl},
    {SYS_semget, Pass},
    {SYS_msgget, Pass},
    {SYS_msgsnd, MayBlock},
    {SYS_semop, SemaphoreOperation},
    {SYS_semtimedop, SemaphoreOperation},
    {SYS_msgrcv, IpcControl},
    {SYS_mq_open, Pass, kReturnsFd},
    {SYS_mq_unlink, Pass},
    {SYS_mq_timedsend, MayBlock},
    {SYS_mq_timedreceive, MayBlock, kPlainCall, {Result(1, 2), Struct<unsigned>(3)}},
    {SYS_mq_getsetattr, Pass, kPlainCall, {Struct<mq_attr>(2)}},

    // Threads and processes.
    {SYS_clone, Clone},
    {SYS_fork, Clone},
    {SYS_vfork, Clone},
    {SYS_execve, Exec},
    {SYS_execveat, Exec},
    {SYS_exit, ExitThread},
    {SYS_exit_group, ExitProcess},
    {SYS_wait4, Wait4},
    {SYS_waitid, WaitId},
    {SYS_futex, Futex, kKeepsReplies},
    {SYS_set_robust_list, SetRobustList},
    {SYS_get_robust_list, GetRobustList},
    {SYS_set_tid_address, SetTidAddress},
    {SYS_gettid, GetTid, kKeepsReplies},
    {SYS_getpid, Pass, kKeepsReplies},
    {SYS_getppid, Pass},
    {SYS_getpgid, Pass},
    {SYS_getpgrp, Pass},
    {SYS_setpgid, Pass},
    {SYS_getsid, Pass},
    {SYS_setsid, Pass},
    {SYS_arch_prctl, ThreadPointerControl},
    {SYS_prctl, Prctl},
    {SYS_personality, Pass},
    {SYS_sched_yield, SchedYield, kKeepsReplies},
    {SYS_sched_getaffinity, GetAffinity, kPlainCall, {Result(2, 1)}},
    {SYS_sched_setaffinity, SetAffinity},
    {SYS_sched_getparam, OnThread, kPlainCall, {Struct<int>(1)}},
    {SYS_sched_getattr, OnThread, kPlainCall, {Counted(1, 2)}},
    {SYS_sched_rr_get_interval, OnThread, kPlainCall, {Struct<timespec>(1)}},
    {SYS_sched_setparam, OnThread},
    {SYS_sched_setattr, OnThread},
    {SYS_sched_getscheduler, OnThread},
    {SYS_sched_setscheduler, OnThread},
    {SYS_sched_get_priority_max, Pass},
    {SYS_sched_get_priority_min, Pass},
    {SYS_getpriority, Priority},
    {SYS_setpriority, Priority},
    {SYS_ioprio_get, Priority},
    {SYS_ioprio_set, Priority},
    {SYS_getcpu, GetCpu, kKeepsReplies},

    // Rights and limits.
    {SYS_getuid, Pass, kKeepsReplies},
    {SYS_geteuid, Pass, kKeepsReplies},
    {SYS_getgid, Pass, kKeepsReplies},
    {SYS_getegid, Pass, kKeepsReplies},
    {SYS_getresuid, Pass, kPlainCall, {Struct<uid_t>(0), Struct<uid_t>(1), Struct<uid_t>(2)}},
    {SYS_getresgid, Pass, kPlainCall, {Struct<gid_t>(0), Struct<gid_t>(1), Struct<gid_t>(2)}},
    {SYS_getgroups, Pass, kPlainCall, {Result(1, 0, sizeof(gid_t))}},
    {SYS_capget, Prctl},
    {SYS_setuid, Pass, kChangesRights},
    {SYS_setgid, Pass, kChangesRights},
    {SYS_setreuid, Pass, kChangesRights},
    {SYS_setregid, Pass, kChangesRights},
    {SYS_setresuid, Pass, kChangesRights},
    {SYS_setresgid, Pass, kChangesRights},
    {SYS_setfsuid, Pass, kChangesRights},
    {SYS_setfsgid, Pass, kChangesRights},
    {SYS_setgroups, Pass, kChangesRights},
    {SYS_capset, Pass, kChangesRights},
    {SYS_unshare, Pass, kChangesRights},
    {SYS_setns, Pass, kChangesRights},
    {SYS_seccomp, Pass, kChangesRights},
    {SYS_landlock_restrict_self, Pass, kChangesRights},
    {SYS_landlock_create_ruleset, Pass},
    {SYS_landlock_add_rule, Pass},
    {SYS_getrlimit, Pass, kPlainCall, {Struct<rlimit>(1)}},
    {SYS_setrlimit, SetLimit},
    {SYS_prlimit64, SetLimit, kPlainCall, {Struct<rlimit>(3)}},
    {SYS_getrusage, Pass, kKeepsReplies, {Struct<rusage>(1)}},

    // Signals.
    {SYS_rt_sigaction, SigAction, kKeepsReplies},
    {SYS_rt_sigprocmask, SigProcMask, kKeepsReplies},
    {SYS_rt_sigpending, SigPending},
    {SYS_rt_sigsuspend, SigSuspend},
    {SYS_pause, SigSuspend},
    {SYS_rt_sigtimedwait, SigTimedWait},
    {SYS_rt_sigreturn, SigReturn, kKeepsReplies},
    {SYS_sigaltstack, SigAltStack},
    {SYS_signalfd, SignalFd},
    {SYS_signalfd4, SignalFd},
    {SYS_kill, Kill},
    {SYS_tkill, ThreadKill},
    {SYS_tgkill, ThreadKill},
    {SYS_rt_sigqueueinfo, QueueSignal},
    {SYS_rt_tgsigqueueinfo, QueueSignal},
    {SYS_pidfd_send_signal, Pass},

    // Time.
    {SYS_clock_gettime, ClockGetTime, kKeepsReplies, {Struct<timespec>(1)}},
    {SYS_clock_getres, ClockGetResolution, kPlainCall, {Struct<timespec>(1)}},
    {SYS_gettimeofday, GetTimeOfDay, kKeepsReplies},
    {SYS_time, Time, kKeepsReplies},
    {SYS_times, Pass, kPlainCall, {Struct<tms>(0)}},
    {SYS_nanosleep, Sleep, kKeepsReplies},
    {SYS_clock_nanosleep, Sleep, kKeepsReplies},
    {SYS_alarm, SetTimer},
    {SYS_setitimer, SetTimer, kKeepsReplies, {Struct<itimerval>(2)}},
    {SYS_getitimer, Pass, kPlainCall, {Struct<itimerval>(1)}},
    {SYS_timer_create, TimerCreate, kPlainCall, {Struct<int>(2)}},
    {SYS_timer_settime, SetTimer, kKeepsReplies, {Struct<itimerspec>(3)}},
    {SYS_timer_gettime, Pass, kPlainCall, {Struct<itimerspec>(1)}},
    {SYS_timer_getoverrun, Pass},
    {SYS_timer_delete, Pass},
    {SYS_timerfd_create, Pass, kReturnsFd},
    {SYS_timerfd_settime, Pass, kKeepsReplies, {Struct<itimerspec>(3)}},
    {SYS_timerfd_gettime, Pass, kPlainCall, {Struct<itimerspec>(1)}},
    {SYS_adjtimex, Pass, kPlainCall, {Struct<timex>(0)}},
    {SYS_clock_adjtime, Pass, kPlainCall, {Struct<timex>(1)}},
    {SYS_settimeofday, Pass},
    {SYS_clock_settime, Pass},

    // The machine.
    {SYS_uname, Pass, kPlainCall, {Struct<utsname>(0)}},
    {SYS_sysinfo, Pass, kPlainCall, {Struct<struct sysinfo>(0)}},
    {SYS_getrandom, Pass, kKeepsReplies, {Result(0, 1)}},
    {SYS_sethostname, Pass},
    {SYS_setdomainname, Pass},

    // The kernel would do these behind the scheduler's back. Programs fall back to older calls.
    {SYS_io_uring_setup, nullptr, kRefused},
    {SYS_io_uring_enter, nullptr, kRefused},
    {SYS_io_uring_register, nullptr, kRefused},
    {SYS_io_setup, nullptr, kRefused},
    {SYS_rseq, nullptr, kRefused},
    {SYS_clone3, nullptr, kRefused},
    {SYS_userfaultfd, nullptr, kRefused},
    {SYS_restart_syscall, nullptr, kRefused},
    {SYS_futex_waitv, nullptr, kRefused},
    {kSysFutexWake, nullptr, kRefused},
    {kSysFutexWait, nullptr, kRefused},
    {kSysFutexRequeue, nullptr, kRefused},
};

// Each syscall's row, plus one; 0 if it has none.
inline constexpr auto kSyscallRows = [] {
  std::array<std::uint16_t, kSyscallLimit> rows{};
  std::uint16_t row = 0;
  for (const SyscallSpec& spec : kSyscalls) {
    if (rows[spec.number] != 0) __builtin_trap();  // A second row for one call does not compile.
    rows[spec.number] = ++row;
  }
  return rows;
}();

}  // namespace samerun::agent
