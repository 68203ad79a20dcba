#include "enforce/runtime/steering.h"

#include <algorithm>

#include "enforce/runtime/admission.h"
#include "enforce/runtime/clock.h"
#include "enforce/runtime/code_map.h"
#include "enforce/search/agent/search.h"
#include "enforce/search/x86_64/thread_state.h"

namespace samerun::agent {
namespace {

// A live guest really waits for a timer that is to expire early, so chaos skips little time.
constexpr std::int64_t kChaosDelay = 100 * kMillisecond;

std::array<Candidate, kMaxCandidates> candidates;
std::array<Thread*, kMaxCandidates> threads;

Candidate CandidateOf(const Thread& thread) {
  return {thread.id,        thread.last_operation, thread.heap_place != 0,
          thread.steps,     thread.last_step_key,  thread.location,
          thread.only_reads};
}

std::int64_t DelayOf(const Thread& thread) {
  return thread.heap_place != 0 ? std::max<std::int64_t>(thread.due - LogicalNow(), 0) : 0;
}

// Those who can run, and then those whose timers are due within `delay`.
std::span<const Candidate> Gather(bool blocked, std::int64_t delay) {
  std::uint32_t count = 0;
  const auto add = [&count](Thread& thread) {
    if (count == kMaxCandidates) return;
    threads[count] = &thread;
    candidates[count++] = CandidateOf(thread);
  };
  if (!blocked) add(Self());
  for (Thread& thread : state.runnable) add(thread);
  const Thread* first = state.timers.top();
  if (first != nullptr && !state.real_time && DelayOf(*first) <= delay) {
    for (Thread& thread : state.threads.touched()) {
      if (thread.heap_place != 0 && DelayOf(thread) <= delay) add(thread);
    }
  }
  return {candidates.data(), count};
}

}  // namespace

void AfterCallAtPoint(std::uint64_t address) {
  if (state.files_changed && Self().last_step_key == KeyOf({SiteAt(address), Operation::kAccess})) {
    Admit(Admission::kNow);
  }
}

Thread* Steer(const Thread& from, bool blocked) {
  const bool searching = control.searching;
  if ((blocked && state.runnable.empty()) ||
      !(searching ? search::ReachStep(from) : state.chaos.Covers(state.matcher.serving()))) {
    return nullptr;
  }
  if (!blocked) {
    const bool accesses = from.last_operation == Operation::kAccess;
    Self().location = accesses ? AccessedAddress(ThisFrame()) : from.last_object;
    Self().only_reads = accesses && OnlyReads(ThisFrame());
  }
  const Moment moment = !blocked                        ? Moment::kStep
                        : from.queue == &state.runnable ? Moment::kYield
                                                        : Moment::kBlock;
  const std::int64_t delay = searching ? search::ThisJob().max_delay : kChaosDelay;
  const Decision decision{moment, CandidateOf(from), Gather(blocked, delay - state.delayed)};
  const std::uint32_t choice =
      searching ? search::Choose(decision, threads.data()) : state.chaos.Choose(decision);
  if (choice == 0) return nullptr;
  state.delayed += DelayOf(*threads[choice]);
  return threads[choice];
}

}  // namespace samerun::agent
