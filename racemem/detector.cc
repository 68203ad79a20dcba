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
constexpr std::uint16_t kFutexSize = 4;

std::size_t Number(ThreadId thread) { return static_cast<std::size_t>(thread); }

void Join(std::vector<Instant>& to, const std::vector<Instant>& from) {
  if (to.size() < from.size()) to.resize(from.size());
  for (std::size_t i = 0; i < from.size(); ++i) to[i] = std::max(to[i], from[i]);
}

void AddClocks(std::vector<std::vector<Instant>>& clocks, std::size_t count) {
  if (count > kMaxThreadId) {
    throw UserError(Cause{"the guest starts more than 65,535 threads and processes"},
                    Remedy{"check a shorter recording"});
  }
  clocks.resize(count);
}

}  // namespace

inline Detector::Clock& Detector::ClockOf(ThreadId thread) {
  if (Number(thread) >= threads_.size()) AddClocks(threads_, Number(thread) + 1);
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

Detector::Clock* Detector::FindMark(const List& list, std::uint8_t mask) {
  if (!list.flagged) return nullptr;
  const std::span<Cell> cells = shadow_.CellsOf(list);
  const auto mark = std::find_if(cells.rbegin(), cells.rend(), [mask](const Cell& cell) {
    return cell.thread == ThreadId::kNone && (cell.mask & mask) != 0;
  });
  return mark != cells.rend() ? &marks_[mark->probe] : nullptr;
}

void Detector::Know(const AccessProbe& probe) {
  if (probe.number >= probes_.size()) probes_.resize(probe.number + 1);
  probes_[probe.number].probe = &probe;
}

void Detector::Share(List& list, Location word) {
  if (list.flagged) return;
  list.flagged = true;
  if (twin_ == nullptr) return;
  List& copy = twin_->shadow_.At(word);
  for (const Cell& cell : shadow_.CellsOf(list)) {
    twin_->Know(*probes_[cell.probe].probe);
    twin_->shadow_.Push(copy, cell);
  }
}

Detector::Clock& Detector::Mark(List& list, Location word, std::uint8_t mask) {
  if (Clock* clock = FindMark(list, mask)) return *clock;
  Share(list, word);
  if (free_marks_.empty()) {
    free_marks_.push_back(marks_.size());
    marks_.emplace_back();
  }
  const std::uint32_t number = free_marks_.back();
  free_marks_.pop_back();
  shadow_.Push(list, {ThreadId::kNone, number, mask, false, false, 0});
  return marks_[number];
}

void Detector::OnFresh(Location start, std::uint64_t size) {
  ++era_;
  on_futex_words_.erase(on_futex_words_.lower_bound(start),
                        on_futex_words_.lower_bound(start + size));
  shadow_.Clear(start, size, [this](const Cell& cell) {
    if (cell.thread != ThreadId::kNone) return;
    marks_[cell.probe].clear();
    free_marks_.push_back(cell.probe);
  });
}

void Detector::OnRelease(ThreadId thread, Location location, Instant moment) {
  ForEachWord(location, 1, [&](Location word, std::uint8_t mask) {
    Publish(thread, moment, Mark(shadow_.At(word), word, mask));
  });
  // A futex word is often loaded and stored before the first call shows what it is.
  while (const auto entry = on_futex_words_.extract(location)) {
    Race& race = races_[entry.mapped()];
    race.hand_off = race.withdrawn = true;
    NoteContended(*race.sides[0].probe, *race.sides[1].probe);
  }
}

std::vector<Race> Detector::races() const {
  std::vector<Race> standing = races_;
  std::erase_if(standing, [](const Race& race) { return race.withdrawn; });
  return standing;
}

void Detector::NoteContended(const AccessProbe& first, const AccessProbe& second) {
  probes_[first.number].contended = probes_[second.number].contended = true;
}

std::vector<const AccessProbe*> Detector::contended_atomics() const {
  std::vector<const AccessProbe*> contended;
  for (const KnownProbe& known : probes_) {
    if (known.contended) contended.push_back(known.probe);
  }
  return contended;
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

void Detector::SwitchTo(ThreadId thread) {
  for (Recent* store : repeated_) {
    DateStore(*store);
    store->listed = false;
  }
  repeated_.clear();
  running_ = thread;
  ++era_;
}

void Detector::OnAccess(const Access& access) {
  const AccessProbe& probe = *access.probe;
  if (access.thread != running_) SwitchTo(access.thread);
  if (probe.writes()) {
    Check(access);
  } else if (!reads_.Covers(access.location, access.size, era_) && Check(access)) {
    reads_.Add(access.location, access.size);
  }
}

inline bool Detector::Check(const Access& access) {
  const AccessProbe& probe = *access.probe;
  constexpr std::uint64_t kSpread = 0x9e3779b97f4a7c15;
  Recent& recent = recent_[((access.location + probe.number * 4099UL) * kSpread >> 40) % kRecent];
  if (recent.location != access.location || recent.era != era_ || recent.probe != probe.number) {
    return CheckAnew(access, recent);
  }
  if (probe.writes()) {
    recent.repeated = access.moment;
    if (!std::exchange(recent.listed, true)) repeated_.push_back(&recent);
  }
  return recent.clean;
}

bool Detector::CheckAnew(const Access& access, Recent& recent) {
  const AccessProbe& probe = *access.probe;
  DateStore(recent);
  Know(probe);
  bool plain = true;
  const auto conflicts = [this] { return conflicts_ + (twin_ != nullptr ? twin_->conflicts_ : 0); };
  const std::uint64_t before = conflicts();
  ForEachWord(access.location, access.size, [&](Location word, std::uint8_t mask) {
    List& list = shadow_.At(word);
    if (list.size != 0 && shadow_.CellsOf(list)[0].thread != access.thread) Share(list, word);
    plain &= OnWord(access, list, word, mask);
    if (twin_ == nullptr || !list.flagged) return;
    twin_->Know(probe);
    twin_->OnWord(access, twin_->shadow_.At(word), word, mask);
  });
  const bool clean = plain && conflicts() == before;
  if (plain && probe.size != 0 && access.location % kWordSize + probe.size <= kWordSize) {
    recent = {access.location, era_, probe.number, clean, recent.listed, 0};
  }
  return clean;
}

void Detector::DateStore(Recent& store) {
  const Instant moment = std::exchange(store.repeated, 0);
  if (moment == 0) return;
  const auto date = [&](Shadow<Cell>& shadow) {
    const List& list = shadow.At(store.location);
    for (Cell& cell : shadow.CellsOf(list)) {
      if (cell.probe == store.probe && cell.thread == running_ && cell.moment < moment &&
          (cell.mask >> store.location % kWordSize & 1) != 0) {
        cell.moment = moment;
      }
    }
    return list.flagged;
  };
  if (date(shadow_) && twin_ != nullptr) date(twin_->shadow_);
}

bool Detector::OnWord(const Access& access, List& list, Location word, std::uint8_t mask) {
  const AccessProbe& probe = *access.probe;
  // A plain move to or from an atomic is how an atomic store or load is compiled.
  const bool scalar = probe.size - 1U < kWordSize;
  Clock* mark = probe.atomic() ? &Mark(list, word, mask) : scalar ? FindMark(list, mask) : nullptr;
  const bool atomic = mark != nullptr;
  bool remembered = false;
  bool emptied = false;
  int own = 0;
  const std::span<Cell> cells = shadow_.CellsOf(list);
  for (std::size_t i = cells.size(); i-- > 0;) {
    Cell& cell = cells[i];
    const bool mine = cell.thread == access.thread;
    if (mine) ++own;
    const bool alike = mine && cell.probe == probe.number && cell.atomic == atomic;
    if (alike && !remembered && cell.mask == mask) {
      cell.moment = access.moment;
      remembered = true;
    } else if (alike && !remembered && !cell.writes && cell.moment >= last_release_) {
      cell.mask |= mask;  // A loop that reads byte after byte needs one cell.
      remembered = true;
    } else if (cell.thread != ThreadId::kNone && (cell.mask & mask) != 0) {
      if (mine || Precedes(cell.thread, cell.moment, access.thread)) {
        // Whatever races with that access from now on races with this one too.
        const bool superseded =
            (probe.writes() || !cell.writes) && atomic == cell.atomic && !access.frees;
        if (superseded && (!mine || alike || own >= kOwnHistory)) cell.mask &= ~mask;
        emptied |= cell.mask == 0;
      } else if (cell.writes || probe.writes()) {
        const Location byte = word + std::countr_zero<std::uint8_t>(cell.mask & mask);
        OnConflict(cell, access, atomic, access.address + (byte - access.location));
      }
    }
  }
  if (emptied) shadow_.Prune(list);
  if (!remembered && !(access.frees && access.size > kLongestFreeRemembered)) {
    shadow_.Push(list, {access.thread, probe.number, mask, probe.writes(), atomic, access.moment});
  }
  if (!atomic) return true;
  // On one lane a thread may do all of the work, so that nothing is seen to contend.
  probes_[probe.number].contended = true;
  if (probe.kind == AccessProbe::kRead || probe.kind == AccessProbe::kAtomic) {
    Join(ClockOf(access.thread), *mark);
  }
  if (probe.writes()) Publish(access.thread, access.moment, *mark);
  return false;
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
  ++conflicts_;
  const AccessProbe& first = *probes_[earlier.probe].probe;
  const AccessProbe& second = *later.probe;
  // The store came before the word was known to be an atomic. Its thread's clock of that moment is
  // gone, so the present one stands in.
  const auto take_as_release = [&] { OnOrder(earlier.thread, later.thread, earlier.moment); };
  if ((atomic || earlier.atomic) && !later.frees) {
    NoteContended(first, second);
    if (earlier.writes && !earlier.atomic && second.kind != AccessProbe::kBlindAtomic)
      take_as_release();
    return;
  }
  if (excuse_ && excuse_({&first, earlier.thread, earlier.moment}, later)) return;
  const auto [entry, added] =
      race_numbers_.try_emplace(std::minmax(first.number, second.number), races_.size());
  if (added) {
    const bool hand_off = (Polls(first) && second.size != 0) || (Polls(second) && first.size != 0);
    if (first.size == kFutexSize && second.size == kFutexSize) {
      on_futex_words_.emplace(later.location, races_.size());
    }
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
