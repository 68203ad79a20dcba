#include "enforce/runtime/switch_log.h"

#include <pthread.h>

#include <algorithm>

namespace samerun::agent {
namespace {

constexpr SwitchLog& log = control.switch_log;

void Append(const Switch& entry) {
  while (!log.switches.PushBack(entry)) Ask(Request::kTimeline, false);
}

std::uint32_t IdentifyStack(const Thread& thread) {
  Frame& frame = ContextOf(thread).frame;
  const auto is_there = [&frame](const KnownStack::Word& word) {
    std::uint64_t value = 0;
    return GuestPtr<std::uint64_t>(frame.stack_pointer() + word.offset).Load(value) &&
           value == word.value;
  };
  for (std::uint32_t id = log.buckets[StackBucket(thread, frame.pc)]; id != 0;
       id = log.stacks[id].next) {
    if (log.stacks[id].pc == frame.pc && std::ranges::all_of(log.stacks[id].words, is_there)) {
      return id;
    }
  }
  return log.full_of_stacks ? 0 : Ask(Request::kTimeline, true);
}

}  // namespace

void LogSwitch(const Thread& next) {
  Switch entry{};
  entry.point = state.points;
  entry.to = next.id;
  if (const Thread* from = state.current) {
    entry.from = from->id;
    entry.wait = from->wait;
    entry.operation = from->last_operation;
    entry.stack = IdentifyStack(*from);
    entry.futex = from->futex_address;
    const GuestPtr<int> owner(entry.futex + offsetof(pthread_mutex_t, __data.__owner));
    if (entry.wait == Wait::kFutex && entry.operation == Operation::kMutexLock &&
        entry.futex == from->last_object) {
      static_cast<void>(owner.Load(entry.owner));
    }
    entry.name = from->name;
  }
  Append(entry);
}

void LogWindow() {
  Switch entry{};
  entry.point = state.points;
  Append(entry);
}

}  // namespace samerun::agent
