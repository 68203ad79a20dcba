#include <linux/futex.h>

#include "enforce/runtime/futexes.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/mappings.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/syscalls/handlers.h"

namespace samerun::agent {
namespace {

using FutexWord = GuestPtr<std::uint32_t>;

// A process outside the guest cannot wake our threads, so those who might wait for one look again.
constexpr std::int64_t kOutsideCheck = 50 * kMillisecond;

struct Target {
  FutexKey key;
  bool reachable_from_outside;
};

Target TargetOf(std::uint64_t address, bool is_private) {
  if (const SharedMapping* mapping = is_private ? nullptr : SharedMappingAt(address)) {
    return {{mapping->object, address - mapping->start + mapping->offset}, mapping->named};
  }
  return {{ThisLane().process_slot, address}, false};
}

ThreadQueue& QueueOf(const FutexKey& key) {
  return state.futex_queues[Mix(key.space, key.offset) % state.futex_queues.size()];
}

// Calls `act` on up to `limit` waiters, and returns how many.
template <typename Act>
int ForWaiters(const FutexKey& key, int limit, std::uint32_t bits, Act act) {
  ThreadQueue& queue = QueueOf(key);
  int count = 0;
  std::uint32_t left = queue.size();
  for (Thread& thread : queue) {
    if (count >= limit || left-- == 0) break;
    if (thread.futex != key || (thread.futex_bits & bits) == 0) continue;
    act(thread);
    ++count;
  }
  return count;
}

int WakeWaiters(std::uint64_t address, bool is_private, int limit,
                std::uint32_t bits = FUTEX_BITSET_MATCH_ANY) {
  const Target target = TargetOf(address, is_private);
  if (target.reachable_from_outside && !Replaying()) Raw(SYS_futex, address, FUTEX_WAKE, INT32_MAX);
  return ForWaiters(target.key, std::max(limit, 1), bits, [](Thread& thread) { Wake(thread); });
}

WakeReason AwaitWake(const Target& target, std::uint64_t address, std::uint32_t bits,
                     const Deadline& deadline) {
  Thread& self = Self();
  self.futex = target.key;
  self.futex_address = address;
  self.futex_bits = bits;
  return Block(Wait::kFutex, &QueueOf(target.key), deadline);
}

long WaitFor(FutexWord word, bool is_private, std::uint32_t expected, std::uint32_t bits,
             const Deadline& deadline) {
  const Target target = TargetOf(word.address(), is_private);
  for (bool first = true;; first = false) {
    std::uint32_t value = 0;
    if (!word.Load(value)) return -EFAULT;
    if (value != expected) return first ? -EAGAIN : 0;
    const Deadline check =
        target.reachable_from_outside ? Deadline::After(kOutsideCheck) : Deadline{};
    const bool checks = check.real < deadline.real;
    const WakeReason reason = AwaitWake(target, word.address(), bits, checks ? check : deadline);
    if (reason == WakeReason::kReady) return 0;
    if (reason == WakeReason::kSignal) return deadline ? kRestartIfUnhandled : kRestartIfAllowed;
    if (!checks) return -ETIMEDOUT;
  }
}

long Requeue(const Call& call, bool is_private, bool compare) {
  std::uint32_t value = 0;
  if (call.Int(2) < 0 || call.Int(3) < 0) return -EINVAL;
  if (!FutexWord(call[0]).Load(value)) return -EFAULT;
  if (compare && value != static_cast<std::uint32_t>(call[5])) return -EAGAIN;
  const int woken = call.Int(2) > 0 ? WakeWaiters(call[0], is_private, call.Int(2)) : 0;
  const FutexKey to = TargetOf(call[4], is_private).key;
  return woken + ForWaiters(TargetOf(call[0], is_private).key, call.Int(3), FUTEX_BITSET_MATCH_ANY,
                            [&](Thread& thread) {
                              thread.queue->Remove(thread);
                              thread.futex = to;
                              thread.futex_address = call[4];
                              thread.queue = &QueueOf(to);
                              thread.queue->PushBack(thread);
                            });
}

long WakeWithOperation(const Call& call, bool is_private) {
  const auto code = static_cast<std::uint32_t>(call[5]);
  const unsigned operation = code >> 28 & 7;
  const unsigned comparison = code >> 24 & 15;
  int operand = static_cast<int>(code << 8) >> 20;
  const int bound = static_cast<int>(code << 20) >> 20;
  if (code >> 31 != 0) operand = 1 << (operand & 31);
  int old = 0;
  if (!call.Ptr<int>(4).Load(old)) return -EFAULT;
  const std::array results{operand, static_cast<int>(Word(old) + operand), old | operand,
                           old & ~operand, old ^ operand};
  const std::array verdicts{old == bound, old != bound,  (old < bound),
                            old <= bound, (old > bound), old >= bound};
  if (operation >= results.size() || comparison >= verdicts.size()) return -ENOSYS;
  if (!call.Ptr<int>(4).Store(results[operation])) return -EFAULT;
  const int woken = WakeWaiters(call[0], is_private, call.Int(2));
  return woken + (verdicts[comparison] ? WakeWaiters(call[4], is_private, call.Int(3)) : 0);
}

// With one thread running at a time, a priority-inheriting lock is just a lock with an owner.
long LockOwned(FutexWord word, bool is_private, bool may_wait, const Deadline& deadline) {
  const auto tid = static_cast<std::uint32_t>(Self().tid);
  const Target target = TargetOf(word.address(), is_private);
  for (bool waited = false;; waited = true) {
    std::uint32_t value = 0;
    if (!word.Load(value)) return -EFAULT;
    const std::uint32_t owner = value & FUTEX_TID_MASK;
    if (owner == tid) return -EDEADLK;
    if (owner == 0) return word.Return(value | tid | (waited ? FUTEX_WAITERS : 0));
    if (!may_wait) return -EAGAIN;
    word.Store(value | FUTEX_WAITERS);
    const WakeReason reason = AwaitWake(target, word.address(), FUTEX_BITSET_MATCH_ANY, deadline);
    if (reason == WakeReason::kTimeout) return -ETIMEDOUT;
    if (reason == WakeReason::kSignal) return kRestartAlways;
  }
}

long UnlockOwned(FutexWord word, bool is_private) {
  std::uint32_t value = 0;
  if (!word.Load(value)) return -EFAULT;
  if (static_cast<int>(value & FUTEX_TID_MASK) != Self().tid) return -EPERM;
  word.Store(0);
  WakeWaiters(word.address(), is_private, 1);
  return 0;
}

// Whether a futex call is just how the C library carries out the thread's last step.
bool BelongsToLastStep(std::uint64_t address) {
  const Thread& self = Self();
  const std::uint64_t object_size = self.last_operation == Operation::kJoin ? kPageSize : 56;
  return self.last_operation != Operation::kFutex &&
         (address - self.last_object < object_size ||
          (self.last_operation == Operation::kCondWait && address == self.last_partner));
}

}  // namespace

void WakeFutex(std::uint64_t address) { WakeWaiters(address, false, 1); }

long Futex(const Call& call) {
  const int command = call.Int(1) & FUTEX_CMD_MASK;
  const bool is_private = (call[1] & FUTEX_PRIVATE_FLAG) != 0;
  const FutexWord word(call[0]);
  const auto bits = static_cast<std::uint32_t>(call[5]);
  if (call[0] % 4 != 0) return -EINVAL;
  if (!BelongsToLastStep(call[0])) TakeStep(Operation::kFutex, ThisFrame().pc, call[0]);
  Deadline deadline;
  if (call[3] != 0 && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET ||
                       command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2)) {
    const std::int64_t time = LoadTimespec(call.Ptr<timespec>(3));
    if (time < 0) return time;
    const bool real = (call[1] & FUTEX_CLOCK_REALTIME) != 0 || command == FUTEX_LOCK_PI;
    deadline = command == FUTEX_WAIT ? Deadline::After(time)
                                     : Deadline::At(real ? CLOCK_REALTIME : CLOCK_MONOTONIC, time);
  }
  switch (command) {
    case FUTEX_WAIT:
      return WaitFor(word, is_private, call[2], FUTEX_BITSET_MATCH_ANY, deadline);
    case FUTEX_WAIT_BITSET:
      return bits == 0 ? -EINVAL : WaitFor(word, is_private, call[2], bits, deadline);
    case FUTEX_WAKE:
      return WakeWaiters(call[0], is_private, call.Int(2));
    case FUTEX_WAKE_BITSET:
      return bits == 0 ? -EINVAL : WakeWaiters(call[0], is_private, call.Int(2), bits);
    case FUTEX_REQUEUE:
    case FUTEX_CMP_REQUEUE:
      return Requeue(call, is_private, command == FUTEX_CMP_REQUEUE);
    case FUTEX_WAKE_OP:
      return WakeWithOperation(call, is_private);
    case FUTEX_LOCK_PI:
    case FUTEX_LOCK_PI2:
    case FUTEX_TRYLOCK_PI:
      return LockOwned(word, is_private, command != FUTEX_TRYLOCK_PI, deadline);
    case FUTEX_UNLOCK_PI:
      return UnlockOwned(word, is_private);
    default:
      return -ENOSYS;
  }
}

void ReleaseRobustLocks(const Thread& thread) {
  robust_list_head head{};
  if (thread.robust_list == 0 || !GuestPtr<robust_list_head>(thread.robust_list).Load(head)) return;
  const auto release = [&](std::uint64_t entry) {
    const FutexWord word((entry & ~1UL) + head.futex_offset);
    std::uint32_t value = 0;
    if (!word.Load(value) || static_cast<int>(value & FUTEX_TID_MASK) != thread.tid) return;
    word.Store((value & FUTEX_WAITERS) | FUTEX_OWNER_DIED);
    WakeFutex(word.address());
  };
  std::uint64_t entry = Word(head.list.next);
  for (int left = ROBUST_LIST_LIMIT; entry != thread.robust_list && left > 0; --left) {
    release(entry);
    if (!GuestPtr<std::uint64_t>(entry & ~1UL).Load(entry)) break;
  }
  if (head.list_op_pending != nullptr) release(Word(head.list_op_pending));
}

long SetRobustList(const Call& call) {
  if (call[1] != sizeof(robust_list_head)) return -EINVAL;
  Self().robust_list = call[0];
  return 0;
}

long GetRobustList(const Call& call) {
  const Thread* thread = call.Int(0) == 0 ? &Self() : FindThread(call.Int(0));
  if (thread == nullptr) return -ESRCH;
  return call.Ptr<std::uint64_t>(1).Return(
      thread->robust_list, call.Ptr<std::uint64_t>(2).Return(sizeof(robust_list_head)));
}

}  // namespace samerun::agent
