#include "enforce/search/agent/state_hash.h"

#include <pthread.h>

#include <algorithm>

#include "enforce/search/agent/rewind.h"
#include "enforce/search/agent/search.h"
#include "enforce/search/agent/snapshot.h"
#include "enforce/search/x86_64/thread_state.h"

namespace samerun::agent::search {
namespace {

constexpr std::uint64_t kFirstStackSize = 8 * kMiB;

// By thread slot: its registers at its last step. A thread that blocks within the C library's
// function for that step is known by those and by what it waits for.
std::array<std::uint64_t, kMaxThreads> places;
// Memory that does not count. A thread's entry outlasts it, since its stack does.
FixedVector<AddressRange, 1024> ignored;

void Ignore(const AddressRange& range) {
  AddressRange* known = std::ranges::find(ignored, range.start, &AddressRange::start);
  if (known != ignored.end()) {
    *known = range;
  } else {
    ignored.PushBack(range);
  }
}

void IgnoreStackBelow(std::uint64_t end) {
  const AddressRange stack = StackAround(end);
  const std::uint64_t first_start = OriginalStackPointer() - kFirstStackSize;
  if (stack.start != 0) {
    Ignore({stack.start, end});
  } else if (end > first_start && end - first_start < 2 * kFirstStackSize) {
    Ignore({first_start, end});
  }
}

// Of the words that differ from the snapshot, so it does not matter which pages are listed.
std::uint64_t HashPage(std::uint64_t page) {
  constexpr std::uint64_t kWords = kPageSize / 8;
  constexpr std::uint64_t kGroup = 8;
  static constexpr std::array<std::uint64_t, kWords> kZeros{};
  const AddressRange whole{page, page + kPageSize};
  FixedVector<AddressRange, 32> holes;
  holes.Truncate(0);
  for (const AddressRange& range : ignored) {
    if (range.Holds(whole)) return 0;
    if (range.Meets(whole)) holes.PushBack(range);
  }
  const auto* now = reinterpret_cast<const std::uint64_t*>(page);
  const std::uint64_t* original = OriginalOf(page);
  if (original == nullptr) original = kZeros.data();
  std::uint64_t sum = 0;
  for (std::uint64_t group = 0; group < kWords; group += kGroup) {
    std::uint64_t differences = 0;
#pragma GCC unroll 8
    for (std::uint64_t i = group; i < group + kGroup; ++i) differences |= now[i] ^ original[i];
    for (std::uint64_t i = group; differences != 0 && i < group + kGroup; ++i) {
      const AddressRange word{page + 8 * i, page + 8 * i + 8};
      const auto hides = [&word](const AddressRange& hole) { return hole.Holds(word); };
      if (now[i] != original[i] && std::ranges::none_of(holes, hides)) {
        sum += Mix(Mix(word.start, now[i]), 0);
      }
    }
  }
  return sum;
}

std::uint64_t HashThread(const Thread& thread) {
  const bool waits = thread.wait == Wait::kFutex;
  const Thread* ahead = waits ? thread.in_queue.previous : nullptr;
  // A condition's waiters use one of its two futex words in turn.
  const bool on_object = thread.futex_address - thread.last_object < sizeof(pthread_cond_t);
  const bool blocked = thread.blocks != 0;
  std::uint64_t hash = thread.steps == 0 ? Word(thread.id) : places[state.threads.SlotOf(thread)];
  for (const std::uint64_t part :
       {Word(thread.tid), Word(thread.wait), Word(blocked), Word(thread.heap_place != 0),
        blocked && !waits ? Word(thread.wake_reason) : 0,
        blocked && !on_object ? thread.futex_address : 0, ahead != nullptr ? Word(ahead->id) : 0,
        thread.mask, thread.pending}) {
    hash = Mix(hash, part);
  }
  return hash;
}

}  // namespace

void ForgetPlaces() { ignored.Truncate(0); }

void NotePlace(const Decision& decision) {
  if (state.current == nullptr || !HasSnapshot()) return;
  const Thread& self = Self();
  Frame& frame = ThisFrame();
  const bool at_step = decision.moment == Moment::kStep;
  if (decision.moment == Moment::kBlock && self.wait == Wait::kFutex) return;
  const bool at_call = frame.site->kind == SiteKind::kSyncCall;
  std::uint64_t& place = places[state.current_slot];
  place = Mix(DigestOfLiveRegisters(frame), at_call ? 0 : VectorDigest());
  IgnoreStackBelow(frame.stack_pointer() - (at_call ? 0 : kRedZone));
  if (!at_step) return;
  const std::uint64_t object = self.last_object;
  const Operation operation = self.last_operation;
  if (operation >= Operation::kCondWait && operation <= Operation::kCondBroadcast) {
    Ignore({object, object + sizeof(pthread_cond_t)});
  }
  if (operation == Operation::kBarrierWait) Ignore({object, object + sizeof(pthread_barrier_t)});
  if (operation == Operation::kCondWait || operation == Operation::kJoin) {
    place = Mix(place, self.last_partner);
  }
}

std::uint64_t HashState(const Decision& decision) {
  if (ThisJob().forked || !TrackNewPages() || !MemoryTellsAll()) return 0;
  std::uint64_t hash = Mix(Word(decision.moment), ThisProcess().pending);
  // Whoever holds the lane goes on without a preemption.
  if (decision.moment != Moment::kBlock) hash = Mix(hash, Word(decision.from.id));
  for (const Thread& thread : ThisProcess().threads) hash += HashThread(thread);
  for (const Guards::Hold& hold : state.guards.holds) {
    hash += Mix(Mix(Word(hold.id), hold.lock), hold.second_lock);
  }
  for (const std::uint64_t page : ThisJob().pages) hash += HashPage(page);
  return Mix(hash, 0) | 1;
}

}  // namespace samerun::agent::search
