// System V semaphores and message queues.
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"

namespace samerun::agent {

long IpcControl(const Call& call) {
  if (call.number == SYS_msgrcv) {
    const long result = MayBlockWith(call, {});
    journal::Begin(Tag::kValue);
    if (result >= 0) journal::Bytes(call[1], sizeof(long) + result);
    journal::End();
    return result;
  }
  if (call.number == SYS_semctl && call.Int(2) == GETALL) {
    semid_ds status{};
    PassWith(call.With(2, IPC_STAT).With(3, &status), {Struct<semid_ds>(3)});
    return PassWith(call.With(4, status.sem_nsems), {Counted(3, 4, sizeof(short))});
  }
  const int command = call.Int(call.number == SYS_semctl ? 2 : 1);
  if (command != IPC_STAT) return Pass(call);
  return PassWith(call, {call.number == SYS_semctl   ? Struct<semid_ds>(3)
                         : call.number == SYS_shmctl ? Struct<shmid_ds>(2)
                                                     : Struct<msqid_ds>(2)});
}

long SemaphoreOperation(const Call& call) {
  const timespec no_time{};
  const long result = Kernel(SYS_semtimedop, call[0], call[1], call[2], &no_time);
  return result == -EAGAIN ? Offload(call, Wait::kCall, {}) : result;
}

}  // namespace samerun::agent
