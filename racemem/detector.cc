#include "racemem/detector.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "racemem/polling.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

// How many instructions of one thread a word remembers, although the last would show a race too.
constexpr int kOwnHistory = 3;
// A later use of freed memory races with the free only in the block's first bytes.
constexpr std::uint64_t kLongestFreeRemembered = 1024;
constexpr std::size_t kMaxThreadId = 1 << 16;  // Clocks take memory by the square of this.

std::size_t Number(ThreadId thread) { return static_cast<std::size_t>(thread); }

void Join(std::vector<Instant>& to, const std::vector<Instant>& from) {
  if (to.size() < from.size()) to.resize(from.size());
  for (std::size_t i = 0; i < from.size(); ++i) to[i] = std::max(to[i], from[i]);
}

}  // namespace

Detector::Clock& Detector::ClockOf(ThreadId thread) {
  if (Number(thread) >= threads_.size()) {
    if (Number(thread) >= kMaxThreadId) {
      throw UserError(Cause{"the guest starts more than 65,535 threads and processes"},
                      Remedy{"check a shorter recording"});
    }
    threads_.resize(Number(thread) + 1);
  }
  return threads_[Number(thread)];
}

bool Detector::Precedes(ThreadId thread, Instant moment, ThreadId other) {
  const Clock& clock = ClockOf(other);
  return Number(thread) < clock.size() && moment < clock[Number(thread)];
}

void Detector::Publish(ThreadId thread, Instant moment, Clock& to) {
  ++era_;
  last_release_ = std::max(last_release_, moment + 1);
  Join(to, ClockOf(thread));
  if (to.size() <= Number(thread)) to.resize(Number(thread) + 1);
  to[Number(thread)] = std::max(to[Number(thread)], moment + 1);
}

Detector::Clock* Detector::FindMark(Index head, std::uint8_t mask) {
  for (Index at = head; at != 0; at = shadow_[at].next) {
    const Cell& cell = shadow_[at];
    if (cell.thread == ThreadId::kNone && (cell.mask & mask) != 0) return &marks_[cell.probe];
  }
  return nullptr;
}

Detector::Clock& Detector::Mark(Index& head, std::uint8_t mask) {
  if (Clock* clock = FindMark(head, mask)) return *clock;
  if (free_marks_.empty()) {
    free_marks_.push_back(marks_.size());
    marks_.emplace_back();
  }
  const std::uint32_t number = free_marks_.back();
  free_marks_.pop_back();
  shadow_.Push(head, {0, ThreadId::kNone, number, mask, false, false, 0});
  return marks_[number];
}

void Detector::OnFresh(Location start, std::uint64_t size) {
  ++era_;
  shadow_.Clear(start, size, [this](const Cell& cell) {
    if (cell.thread != ThreadId::kNone) return;
    marks_[cell.probe].clear();
    free_marks_.push_back(cell.probe);
  });
}

void Detector::OnRelease(ThreadId thread, Location location, Instant moment) {
  ForEachWord(location, 1, [&](Location word, std::uint8_t mask) {
    Publish(thread, moment, Mark(shadow_.At(word), mask));
  });
}

void Detector::OnAcquire(ThreadId thread, Location location) {
  ForEachWord(location, 1, [&](Location word, std::uint8_t mask) {
    if (const Clock* clock = FindMark(shadow_.At(word), mask)) Join(ClockOf(thread), *clock);
  });
}

void Detector::OnOrder(ThreadId from, ThreadId to, Instant moment) {
  ClockOf(from);  // Making it may move the other.
  Publish(from, moment, ClockOf(to));
}

void Detector::OnAccess(const Access& access) {
  const AccessProbe& probe = *access.probe;
  if (std::exchange(running_, access.thread) != access.thread) ++era_;
  constexpr std::uint64_t kSpread = 0x9e3779b97f4a7c15;
  Recent& recent = recent_[((access.location + probe.number * 4099UL) * kSpread >> 40) % kRecent];
  if (recent.location == access.location && recent.era == era_ && recent.probe == probe.number) {
    // A store may yet prove to be a release. Its cell may have made way for another.
    if (probe.writes() && shadow_[recent.cell].probe == probe.number)
      shadow_[recent.cell].moment = access.moment;
    return;
  }
  if (probe.number >= probes_.size()) probes_.resize(probe.number + 1);
  probes_[probe.number] = &probe;
  Index cell = 0;
  ForEachWord(access.location, access.size,
              [&](Location word, std::uint8_t mask) { cell = OnWord(access, word, mask); });
  if (cell != 0 && probe.size != 0 && access.location % kWordSize + probe.size <= kWordSize) {
    recent = {access.location, era_, probe.number, cell};
  }
}

Detector::Index Detector::OnWord(const Access& access, Location word, std::uint8_t mask) {
  const AccessProbe& probe = *access.probe;
  Index& head = shadow_.At(word);
  // A plain move to or from an atomic is how an atomic store or load is compiled.
  const bool scalar = probe.size - 1U < kWordSize;
  Clock* mark = probe.atomic() ? &Mark(head, mask) : scalar ? FindMark(head, mask) : nullptr;
  const bool atomic = mark != nullptr;
  Index remembered = 0;
  int own = 0;
  for (Index* link = &head; *link != 0;) {
    Cell& cell = shadow_[*link];
    const bool mine = cell.thread == access.thread;
    if (mine) ++own;
    const bool alike = mine && cell.probe == probe.number && cell.atomic == atomic;
    if (alike && remembered == 0 && cell.mask == mask) {
      cell.moment = access.moment;
      remembered = *link;
    } else if (alike && remembered == 0 && !cell.writes && cell.moment >= last_release_) {
      cell.mask |= mask;  // A loop that reads byte after byte needs one cell.
      remembered = *link;
    } else if (cell.thread != ThreadId::kNone && (cell.mask & mask) != 0) {
      if (mine || Precedes(cell.thread, cell.moment, access.thread)) {
        // Whatever races with that access from now on races with this one too.
        const bool superseded =
            (probe.writes() || !cell.writes) && atomic == cell.atomic && !access.frees;
        if (superseded && (!mine || alike || own >= kOwnHistory)) cell.mask &= ~mask;
      } else if (cell.writes || probe.writes()) {
        const Location byte = word + std::countr_zero<std::uint8_t>(cell.mask & mask);
        OnConflict(cell, access, atomic, access.address + (byte - access.location));
      }
    }
    if (cell.mask == 0) {
      shadow_.Remove(*link);
    } else {
      link = &cell.next;
    }
  }
  if (remembered == 0 && !(access.frees && access.size > kLongestFreeRemembered)) {
    shadow_.Push(head,
                 {0, access.thread, probe.number, mask, probe.writes(), atomic, access.moment});
    remembered = head;
  }
  if (!atomic) return remembered;
  // On one lane a thread may do all of the work, so that nothing is seen to contend.
  contended_.insert(&probe);
  if (probe.kind == AccessProbe::kRead || probe.kind == AccessProbe::kAtomic) {
    Join(ClockOf(access.thread), *mark);
  }
  if (probe.writes()) Publish(access.thread, access.moment, *mark);
  return 0;
}

bool Detector::Polls(const AccessProbe& probe) {
  const auto [entry, added] = polls_.try_emplace(&probe);
  if (added) {
    entry->second = probe.kind == AccessProbe::kRead && probe.size - 1U < kWordSize &&
                    probe.module && IsPollingLoad(*probe.module, probe.offset);
  }
  return entry->second;
}

void Detector::OnConflict(const Cell& earlier, const Access& later, bool atomic,
                          std::uint64_t address) {
  const AccessProbe& first = *probes_[earlier.probe];
  const AccessProbe& second = *later.probe;
  // The store came before the word was known to be an atomic. Its thread's clock of that moment is
  // gone, so the present one stands in.
  const auto take_as_release = [&] { OnOrder(earlier.thread, later.thread, earlier.moment); };
  if ((atomic || earlier.atomic) && !later.frees) {
    contended_.insert({&first, &second});
    if (earlier.writes && !earlier.atomic && second.kind != AccessProbe::kBlindAtomic)
      take_as_release();
    return;
  }
  if (excuse_ && excuse_({&first, earlier.thread, earlier.moment}, later)) return;
  const auto [entry, added] =
      race_numbers_.try_emplace(std::minmax(first.number, second.number), races_.size());
  if (added) {
    const bool hand_off = (Polls(first) && second.size != 0) || (Polls(second) && first.size != 0);
    races_.push_back(
        {{{{&first, earlier.thread, earlier.moment}, {&second, later.thread, later.moment}}},
         address,
         place_of_(address),
         hand_off,
         0});
  }
  Race& race = races_[entry->second];
  ++race.count;
  if (race.hand_off && earlier.writes) take_as_release();
}

}  // namespace samerun
