// The handlers that the syscall table names, by the file that defines them.
#pragma once

#include "enforce/syscalls/spec.h"

namespace samerun::agent {

// runtime/kernel.cc: on the lane; on the lane unless it blocks; on a helper.
Handler Pass, MayBlock, OnDisk;
// descriptors.cc
Handler Close, CloseRange, Duplicate, DescriptorPair, Fcntl, Ioctl, Flock, SetLimit;
// paths.cc
Handler Open, ReadLink;
// transfer.cc
Handler Receive, Send, TransferMany, Resize;
// splice.cc
Handler Splice;
// sockets.cc
Handler Bind, Accept, Connect, SetSocketOption, Shutdown;
// poll.cc
Handler Poll, Select;
// epoll.cc
Handler EpollCreate, EpollControl, EpollWait;
// futex.cc
Handler Futex, SetRobustList, GetRobustList;
// memory.cc
Handler Mmap, Munmap, Mremap, ChangeMemory, Brk, LockAllMemory, Mincore;
Handler GetMemoryPolicy, AttachSegment, DetachSegment;
// process.cc
Handler Clone, Exec, ExitThread, ExitProcess, Wait4, WaitId;
// thread.cc
Handler GetTid, SetTidAddress, SchedYield, OnThread, Priority, GetAffinity, SetAffinity, Prctl;
Handler GetCpu;
// x86_64/context.cc
Handler ThreadPointerControl;
// signal.cc
Handler SigAction, SigProcMask, SigPending, SigSuspend, SigTimedWait, SigAltStack, SigReturn;
Handler SignalFd, Kill, ThreadKill, QueueSignal;
// time.cc
Handler ClockGetTime, ClockGetResolution, GetTimeOfDay, Time, Sleep, SetTimer, TimerCreate;
// ipc.cc
Handler IpcControl, SemaphoreOperation;

}  // namespace samerun::agent
