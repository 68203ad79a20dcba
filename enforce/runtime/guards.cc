#include "enforce/runtime/guards.h"

#include <algorithm>

#include "enforce/runtime/code_map.h"
#include "enforce/runtime/scheduler.h"

namespace samerun::agent {
namespace {

using Hold = Guards::Hold;

constexpr std::uint64_t kLongestHold = 1 << 16;  // In points.
constexpr std::int64_t kLongestSleep = kSecond;

constexpr Guards& guards = state.guards;

bool Locks(Operation operation) {
  using enum Operation;
  return operation == kMutexLock || operation == kMutexTryLock || operation == kReadLock ||
         operation == kWriteLock || operation == kSpinLock;
}

bool Unlocks(Operation operation) {
  using enum Operation;
  return operation == kMutexUnlock || operation == kRwUnlock || operation == kSpinUnlock;
}

template <typename Predicate>
Hold* FindHold(Predicate predicate) {
  Hold* hold = std::ranges::find_if(guards.holds, predicate);
  return hold != guards.holds.end() ? hold : nullptr;
}

Hold* OwnHold() {
  return FindHold([](const Hold& hold) { return hold.id == Self().id; });
}

Hold* HoldOn(std::uint64_t lock) {
  return FindHold([lock](const Hold& hold) {
    return hold.lock == lock && hold.process == Self().process && hold.id != Self().id &&
           hold.thread->id == hold.id;
  });
}

void Release(ThreadId holder) {
  guards.holds.EraseIf([holder](const Hold& hold) { return hold.id == holder; });
  WakeAll(guards.waiters);
}

bool IsAwaited(const Hold& hold) {
  bool awaited = false;
  for (const Thread& waiter : guards.waiters) {
    awaited = awaited || (waiter.process == hold.process && waiter.guard.wanted == hold.lock);
  }
  return awaited;
}

// A server's timers go by real time, and its clients must not wait for a sleeper.
bool IsShortSleep(Hold& hold) {
  const Thread& thread = *hold.thread;
  if (thread.heap_place == 0 || state.real_time) return false;
  if (hold.sleep_ends == 0) hold.sleep_ends = LogicalNow() + kLongestSleep;
  return thread.due <= hold.sleep_ends;
}

bool CanGoOn(Hold& hold) {
  const Thread& thread = *hold.thread;
  if (state.points - hold.since > kLongestHold) return false;
  switch (thread.wait) {
    case Wait::kNone:
    case Wait::kDisk:
    case Wait::kLane:
    case Wait::kAdmission:
      return true;
    case Wait::kSleep:
      return IsShortSleep(hold);
    default:
      // The owner of the lock that it wants may yet let go.
      return thread.guard.wanted != 0 && !(state.runnable.empty() && state.away.empty());
  }
}

void OnLock(Site site, std::uint64_t lock) {
  Thread& self = Self();
  if (std::ranges::count(guards.stored, site, &Guard::first) != 0) {
    self.guard.first = site;
    self.guard.first_lock = lock;
  }
  Hold* own = OwnHold();
  if (own == nullptr || own->second_lock != 0) return;
  if (std::ranges::count(guards.stored, Guard{own->first, site}) != 0) {
    own->second_lock = lock;
  } else if (site == own->first || lock == own->lock) {
    // The unit ended after its first section. A thread that polls must not starve the others.
    const bool awaited = IsAwaited(*own);
    Release(self.id);
    if (awaited) Preempt();
  }
}

// The thread still has the real lock, so nobody can be half-way into it.
void OnUnlock(std::uint64_t lock) {
  Thread& self = Self();
  Hold* own = OwnHold();
  const bool begins = self.guard.first_lock == lock;
  if (own != nullptr && (begins || own->second_lock == lock)) {
    // A chain of units on one lock counts as one hold, so that it cannot last for ever.
    if (begins && own->lock == lock) {
      own->first = self.guard.first;
      own->second_lock = self.guard.first_lock = 0;
      return;
    }
    Release(self.id);
  }
  if (!begins) return;
  self.guard.first_lock = 0;
  guards.holds.EraseIf([](const Hold& hold) { return hold.thread->id != hold.id; });
  if (HoldOn(lock) != nullptr) {
    ++guards.gave_way;  // Two readers were inside at once.
    return;
  }
  guards.holds.PushBack({&self, self.id, self.process, lock, self.guard.first, 0, state.points, 0});
}

}  // namespace

void PassGuards(Frame& frame, bool after_futex) {
  Thread& self = Self();
  if (!after_futex) {
    const auto operation = static_cast<Operation>(frame.site->tag);
    const std::uint64_t object = frame.first_argument();
    self.guard.wanted = operation == Operation::kCondWait ? frame.second_argument() : 0;
    if (Unlocks(operation)) OnUnlock(object);
    if (!Locks(operation)) return;
    self.guard.wanted = object;
    OnLock(SiteAt(frame.return_address()), object);
  }
  // After a futex call too: the thread may have been waiting for the real lock.
  while (self.guard.wanted != 0 && HoldOn(self.guard.wanted) != nullptr) {
    ++guards.waits;
    Block(Wait::kGuard, &guards.waiters);
  }
}

void ChangeGuards(const Message& message) {
  Guard guard;
  __builtin_memcpy(static_cast<void*>(&guard), &message.info, sizeof guard);
  guards.stored.EraseIf([&guard](const Guard& stored) { return stored == guard; });
  if (message.kind == Message::kAddGuard) {
    guards.stored.PushBack(guard);
    return;
  }
  if (std::ranges::count(guards.stored, guard.first, &Guard::first) != 0) return;
  guards.holds.EraseIf([&guard](const Hold& hold) { return hold.first == guard.first; });
  for (Thread& thread : state.threads.touched()) {
    if (thread.guard.first == guard.first) thread.guard.first_lock = 0;
    // Nothing keeps it up to date while there is no guard.
    if (guards.stored.empty()) thread.guard.wanted = 0;
  }
  WakeAll(guards.waiters);
}

void ReviewGuards() {
  const Hold* stuck = FindHold(
      [](Hold& hold) { return IsAwaited(hold) && (hold.thread->id != hold.id || !CanGoOn(hold)); });
  if (stuck == nullptr) return;
  if (stuck->thread->id == stuck->id) ++guards.gave_way;
  Release(stuck->id);
}

}  // namespace samerun::agent
