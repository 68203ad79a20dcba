#include "supervisor/timeline/timeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "supervisor/replay/replay_session.h"
#include "supervisor/stacks/unwind.h"

namespace samerun {
namespace {

constexpr std::size_t kMostPauses = 100'000;  // Past it, locks are not told apart.

bool TakesLock(Operation operation) {
  return operation == Operation::kMutexLock || operation == Operation::kReadLock ||
         operation == Operation::kWriteLock;
}

// Where a stack's return addresses lie, as far as they are near its top.
void FindWords(const Tracee& tracee, std::uint64_t top, std::span<const std::uint64_t> returns,
               KnownStack& known) {
  constexpr std::size_t kDeepest = 32 * kPageSize;
  std::vector<std::uint64_t> words(kDeepest / sizeof top);
  tracee.ReadPages(PageFloor(top), std::as_writable_bytes(std::span(words)));
  const auto first = words.begin() + static_cast<long>(top % kPageSize / sizeof top);
  auto at = first;
  for (const std::uint64_t address : returns) {
    const auto found = std::find(at, words.end(), address);
    if (found == words.end()) continue;
    known.words.PushBack({(found - first) * sizeof top, address});
    at = found + 1;
  }
}

class TimelineSession final : public ReplaySession {
 public:
  explicit TimelineSession(const std::string& recording)
      : ReplaySession({.recording = recording, .show_output = false}) {
    log_.active = true;
  }

  ThreadHistory Collect() {
    Run();
    Drain();
    Switch last{};
    last.point = world().state.points;
    EndRun(last);
    return std::move(timeline_);
  }

  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments) override {
    if (request != Request::kTimeline) return ReplaySession::Serve(tracee, request, arguments);
    Drain();
    return arguments[0] != 0 ? AddStack(tracee, world().state.threads[world().state.current_slot])
                             : 0;
  }

  void OnDeath(const Tracee& tracee, int status, bool orderly) override {
    Drain();
    ReplaySession::OnDeath(tracee, status, orderly);
  }

 protected:
  // Shows what each thread was waiting for when the snapshot was taken.
  void OnRestored() override {
    const State& state = world().state;
    timeline_.start = state.points;
    timeline_.first_window = state.admissions + 1;
    NameThreads();
    for (const Thread& thread : state.threads.touched()) {
      const Tracee* tracee = supervisor().TraceeIn(thread.process_slot);
      if (thread.id == ThreadId::kNone || tracee == nullptr) continue;
      running_ = thread.id;
      EndRun({state.points,
              thread.id,
              {},
              thread.wait,
              thread.last_operation,
              AddStack(*tracee, thread),
              thread.futex_address,
              0,
              thread.name});
    }
    running_ = state.threads[state.current_slot].id;
  }

 private:
  std::uint32_t AddStack(const Tracee& tracee, const Thread& thread) {
    const auto id = static_cast<std::uint32_t>(timeline_.stacks.size());
    const std::uint32_t slot = world().state.threads.SlotOf(thread);
    std::optional<Frame> frame = tracee.Load(TraceePtr<Frame>{ContextAddress(slot)});
    log_.full_of_stacks = id == log_.stacks.size();
    if (!frame || log_.full_of_stacks) return 0;
    const auto modules = tracee.patcher().modules();
    KnownStack known{
        frame->pc, std::exchange(log_.buckets[StackBucket(thread, frame->pc)], id), {}};
    const std::vector<std::uint64_t> pcs =
        Unwind(tracee, modules, frame->registers, frame->pc, /*max_frames=*/33);
    FindWords(tracee, frame->stack_pointer(), std::span(pcs).subspan(pcs.empty() ? 0 : 1), known);
    log_.stacks[id] = known;
    std::vector<StackFrame>& stack = timeline_.stacks.emplace_back();
    for (const std::uint64_t pc : pcs) {
      const MappedModule* mapping = tracee.patcher().ModuleAt(pc);
      const auto [named, is_new] =
          frames_.try_emplace({mapping != nullptr ? mapping->module.get() : nullptr, pc});
      if (is_new) named->second = names_.Describe(modules, pc, !stack.empty());
      stack.push_back(named->second);
    }
    return id;
  }

  void NameThreads() {
    const State& state = world().state;
    for (const Thread& thread : state.threads.touched()) {
      if (thread.id == ThreadId::kNone) continue;
      timeline_.rows[thread.id] = {ThreadName(thread.name),
                                   state.processes[thread.process_slot].pid};
      by_tid_[thread.tid] = thread.id;
    }
  }

  void Drain() {
    NameThreads();
    for (const Switch& entry : log_.switches) {
      if (entry.to != ThreadId::kNone) {
        EndRun(entry);
        running_ = entry.to;
        continue;
      }
      timeline_.windows.push_back(entry.point);
      if (timeline_.windows.size() <= kMostRuns) continue;
      timeline_.windows.pop_front();
      ++timeline_.first_window;
      timeline_.shortened = true;
    }
    log_.switches.Truncate(0);
  }

  void EndRun(const Switch& entry) {
    if (running_ == ThreadId::kNone) return;
    ThreadHistory::Row& row = timeline_.rows[running_];
    if (row.name.empty()) row.name = ThreadName(entry.name);
    const auto holder = by_tid_.find(entry.owner);
    const std::uint64_t last = timeline_.runs.empty() ? timeline_.start : timeline_.runs.back().end;
    timeline_.runs.push_back({std::max(entry.point, last), running_, PauseOf(entry),
                              holder != by_tid_.end() ? holder->second : ThreadId::kNone});
    if (timeline_.runs.size() <= kMostRuns) return;
    timeline_.start = timeline_.runs.front().end;
    timeline_.runs.pop_front();
    timeline_.shortened = true;
  }

  std::uint32_t PauseOf(const Switch& entry) {
    using Pause = ThreadHistory::Pause;
    const bool on_futex = entry.wait == Wait::kFutex;
    const Pause::Kind kind = entry.from == ThreadId::kNone            ? Pause::kEnded
                             : entry.wait == Wait::kNone              ? Pause::kReady
                             : on_futex && TakesLock(entry.operation) ? Pause::kLock
                                                                      : Pause::kOther;
    const std::uint64_t lock =
        kind == Pause::kLock && pauses_.size() < kMostPauses ? entry.futex : 0;
    const std::uint32_t stack = entry.stack < timeline_.stacks.size() ? entry.stack : 0;
    const Operation operation = on_futex ? entry.operation : Operation::kEnd;
    const auto [known, is_new] =
        pauses_.try_emplace({kind, entry.wait, operation, lock, stack}, pauses_.size());
    if (is_new) {
      std::string activity =
          kind == Pause::kEnded ? "runs no more" : DescribeWait(entry.wait, operation);
      if (lock != 0) activity += fmt::format(" at {:#x}", lock);
      timeline_.pauses.push_back({kind, std::move(activity), stack});
    }
    return known->second;
  }

  SwitchLog& log_ = world().control.switch_log;
  ThreadHistory timeline_;
  ThreadId running_{1};
  Symbolizer names_;
  std::map<std::pair<const Module*, std::uint64_t>, StackFrame> frames_;
  std::map<int, ThreadId> by_tid_;
  std::map<std::tuple<int, Wait, Operation, std::uint64_t, std::uint32_t>, std::uint32_t> pauses_;
};

}  // namespace

ThreadHistory CollectTimeline(const std::string& recording) {
  return TimelineSession(recording).Collect();
}

}  // namespace samerun
