#include "supervisor/report/report.h"

#include <fmt/core.h>
#include <linux/futex.h>
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "schedstore/support/printable.h"
#include "supervisor/stacks/unwind.h"

namespace samerun {
namespace {

unsigned Number(ThreadId id) { return static_cast<unsigned>(id); }

struct Blocker {
  const Thread* thread = nullptr;
  bool joined = false;
};

// The thread that must act before this one can go on, if the C library's records name one.
Blocker BlockerOf(const Supervisor& supervisor, const Thread& thread) {
  const Tracee* tracee = supervisor.TraceeIn(thread.process_slot);
  if (tracee == nullptr || thread.wait != Wait::kFutex) return {};
  const Operation operation = thread.last_operation;
  const bool on_object = thread.futex_address - thread.last_object < sizeof(pthread_rwlock_t);
  std::uint64_t owner_at = 0;
  if (operation == Operation::kJoin) {
    owner_at = thread.futex_address;
  } else if ((operation == Operation::kMutexLock && on_object) ||
             (operation == Operation::kCondWait && thread.futex_address == thread.last_partner)) {
    owner_at = thread.futex_address + offsetof(pthread_mutex_t, __data.__owner);
  } else if ((operation == Operation::kReadLock || operation == Operation::kWriteLock) &&
             on_object) {
    owner_at = thread.last_object + offsetof(pthread_rwlock_t, __data.__cur_writer);
  }
  const int tid = tracee->Load(TraceePtr<int>{owner_at}).value_or(0) & FUTEX_TID_MASK;
  for (const Thread& other : supervisor.world().state.threads.touched()) {
    if (tid != 0 && other.tid == tid) return {&other, operation == Operation::kJoin};
  }
  return {};
}

std::string ActivityOf(const Supervisor& supervisor, const Thread& thread) {
  if (const Blocker blocker = BlockerOf(supervisor, thread); blocker.thread != nullptr) {
    return blocker.joined ? fmt::format("waits for thread {} to end", Number(blocker.thread->id))
                          : fmt::format("waits for the lock at {:#x}, held by thread {}",
                                        thread.futex_address, Number(blocker.thread->id));
  }
  const State& state = supervisor.world().state;
  if (thread.wait == Wait::kNone && &thread == &state.threads[state.current_slot]) return "runs";
  return DescribeWait(thread.wait, thread.last_operation);
}

std::vector<ThreadReport> ReportThreads(const Supervisor& supervisor) {
  const State& state = supervisor.world().state;
  Symbolizer names;
  std::vector<ThreadReport> threads;
  for (const Thread& thread : state.threads.touched()) {
    const Tracee* tracee = supervisor.TraceeIn(thread.process_slot);
    if (thread.id == ThreadId::kNone || tracee == nullptr) continue;
    threads.push_back({thread.id, state.processes[thread.process_slot].pid, ThreadName(thread.name),
                       ActivityOf(supervisor, thread),
                       StackOf(*tracee, state.threads.SlotOf(thread), names)});
  }
  std::ranges::sort(threads, {}, &ThreadReport::id);
  return threads;
}

// The threads of a cycle of waits, or none.
std::vector<const Thread*> FindCycle(const Supervisor& supervisor) {
  std::map<const Thread*, const Thread*> reached_from;
  for (const Thread& start : supervisor.world().state.threads.touched()) {
    std::vector<const Thread*> way;
    const Thread* at = &start;
    for (; at != nullptr && reached_from.emplace(at, &start).second;
         at = BlockerOf(supervisor, *at).thread) {
      way.push_back(at);
    }
    if (at != nullptr && !way.empty() && reached_from[at] == &start) {
      return {std::ranges::find(way, at), way.end()};
    }
  }
  return {};
}

std::string DescribeCycle(const Supervisor& supervisor, const std::vector<const Thread*>& cycle) {
  std::string text;
  for (const Thread* thread : cycle) {
    text += fmt::format("{}thread {} {}", text.empty() ? "" : "; ", Number(thread->id),
                        ActivityOf(supervisor, *thread));
  }
  return text;
}

bool HandlesOutsideSignals(const State& state) {
  constexpr int kFirstOfLibc = 32;
  constexpr int kLastOfLibc = 33;
  for (const Process& process : state.processes.touched()) {
    for (int signal = 1; signal <= kMaxSignal; ++signal) {
      if (process.actions[signal].handler > SignalAction::kIgnore && signal != SIGCHLD &&
          DefaultActionOf(signal) != DefaultAction::kCore &&
          (signal < kFirstOfLibc || signal > kLastOfLibc)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

std::string DescribeWait(Wait wait, Operation operation) {
  switch (wait) {
    case Wait::kNone:
      return "is ready to run";
    case Wait::kFutex:
      return fmt::format("waits in {}", OperationName(operation));
    case Wait::kSleep:
      return "sleeps";
    case Wait::kSignal:
      return "waits for a signal";
    case Wait::kChild:
    case Wait::kVfork:
      return "waits for a child process";
    case Wait::kDisk:
      return "waits for the disk";
    case Wait::kLane:
      return "computes on another lane, from here on";
    case Wait::kGuard:
      return "waits at a guard";
    case Wait::kStopped:
      return "is stopped";
    default:
      return "waits for input or output";
  }
}

std::string ThreadName(const decltype(Thread::name)& name) {
  return {name.data(), strnlen(name.data(), name.size())};
}

bool IsCrash(int signal) {
  return signal >= 1 && signal <= kMaxSignal && DefaultActionOf(signal) == DefaultAction::kCore;
}

std::string SignalName(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

std::vector<StackFrame> StackOf(const Tracee& tracee, std::uint32_t thread_slot,
                                Symbolizer& names) {
  std::vector<StackFrame> stack;
  const std::optional<Frame> frame = tracee.Load(TraceePtr<Frame>{ContextAddress(thread_slot)});
  if (!frame || !tracee.has_agent()) return stack;
  const auto modules = tracee.patcher().modules();
  for (const std::uint64_t pc : Unwind(tracee, modules, frame->registers, frame->pc)) {
    stack.push_back(names.Describe(modules, pc, !stack.empty()));
  }
  return stack;
}

Report ReportSignal(const Supervisor& supervisor, int signal) {
  const State& state = supervisor.world().state;
  const ThreadId thread = state.threads[state.current_slot].id;
  Report report{"signal",
                fmt::format("thread {} was killed by {}", Number(thread), SignalName(signal)),
                thread, ReportThreads(supervisor)};
  if (const auto cycle = FindCycle(supervisor); !cycle.empty()) {
    report.summary += ", during a deadlock: " + DescribeCycle(supervisor, cycle);
  }
  return report;
}

Report ReportStuck(const Supervisor& supervisor) {
  const State& state = supervisor.world().state;
  const std::vector<const Thread*> cycle = FindCycle(supervisor);
  if (!cycle.empty()) {
    return {"deadlock", "deadlock: " + DescribeCycle(supervisor, cycle), cycle.front()->id,
            ReportThreads(supervisor)};
  }
  if (state.last_thread_id == 1 || HandlesOutsideSignals(state)) return {};
  return {"deadlock", "deadlock: every thread waits for another one",
          state.threads[state.current_slot].id, ReportThreads(supervisor)};
}

std::string FormatStack(const std::vector<StackFrame>& stack) {
  std::string text;
  for (std::size_t i = 0; i < stack.size(); ++i) {
    text += fmt::format("\n    #{} {}", i, Printable(FormatFrame(stack[i])));
  }
  return text;
}

std::string FormatReport(const Report& report) {
  struct Group {
    std::string ids;
    std::string body;
  };
  std::vector<ThreadReport> threads = report.threads;
  std::stable_partition(threads.begin(), threads.end(),
                        [&](const ThreadReport& thread) { return thread.id == report.thread; });
  std::vector<Group> groups;
  std::map<std::string, std::size_t> group_of;
  for (const ThreadReport& thread : threads) {
    const std::string body =
        fmt::format("({}, process {}) {}{}", Printable(thread.name), thread.pid,
                    Printable(thread.activity), FormatStack(thread.stack));
    const auto [entry, is_new] = group_of.emplace(body, groups.size());
    if (is_new) groups.push_back({"", body});
    groups[entry->second].ids += fmt::format("{}{}", is_new ? "" : ", ", Number(thread.id));
  }
  std::string text = Printable(report.summary);
  for (const auto& [ids, body] : groups) text += fmt::format("\n  thread {} {}", ids, body);
  return text;
}

}  // namespace samerun
