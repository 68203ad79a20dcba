// Finds data races in a stream of events, by happens-before.
//
// Only one thread runs at a time, so the moments of the trace serve as every thread's clock.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "racemem/execution.h"
#include "racemem/shadow.h"

namespace samerun {

// All races between two instructions, told by the first.
struct Race {
  struct Side {
    const AccessProbe* probe;
    ThreadId thread;
    Instant moment;
  };
  std::array<Side, 2> sides;  // The earlier, and the later.
  std::uint64_t address;      // As the later one sees it.
  Place place;
  // One side polls, and takes the other's store as a signal. That orders what is around the two.
  bool hand_off;
  std::uint64_t count;
};

class Detector final : public Listener {
 public:
  // Says that two accesses in no order are no race all the same. It may call OnAcquire.
  using Excuse = std::function<bool(const Race::Side& earlier, const Access& later)>;

  explicit Detector(std::function<Place(std::uint64_t)> place_of, Excuse excuse = {})
      : place_of_(std::move(place_of)), excuse_(std::move(excuse)) {}

  // Whether what `thread` did at that moment happens before what `other` does next.
  bool Precedes(ThreadId thread, Instant moment, ThreadId other);

  // In the order in which they were found.
  const std::vector<Race>& races() const { return races_; }
  // The instructions that used an atomic on a page that threads share.
  const std::set<const AccessProbe*>& contended_atomics() const { return contended_; }

  void OnAccess(const Access& access) override;
  void OnFresh(Location start, std::uint64_t size) override;
  void OnRelease(ThreadId thread, Location location, Instant moment) override;
  void OnAcquire(ThreadId thread, Location location) override;
  void OnOrder(ThreadId from, ThreadId to, Instant moment) override;

 private:
  // For each thread, the moment before which all that it did has happened.
  using Clock = std::vector<Instant>;

  // An access that a later one may race with, or else the mark of a lock or an atomic.
  struct Cell {
    std::uint32_t next;
    ThreadId thread;      // kNone for a mark.
    std::uint32_t probe;  // For a mark, the number of its clock.
    std::uint8_t mask;
    bool writes;
    bool atomic;
    Instant moment;
  };
  using Index = Shadow<Cell>::Index;

  static constexpr std::size_t kRecent = 8192;
  // A plain access that has been checked, and that stays so while no clock or thread changes.
  struct Recent {
    Location location;
    std::uint64_t era;
    std::uint32_t probe;
    Index cell;
  };

  Clock& ClockOf(ThreadId thread);
  void Publish(ThreadId thread, Instant moment, Clock& to);
  // The clock of a mark that covers any of these bytes, or null.
  Clock* FindMark(Index head, std::uint8_t mask);
  Clock& Mark(Index& head, std::uint8_t mask);
  // Returns the cell that stands for a plain access, or 0.
  Index OnWord(const Access& access, Location word, std::uint8_t mask);
  void OnConflict(const Cell& earlier, const Access& later, bool atomic, std::uint64_t address);
  bool Polls(const AccessProbe& probe);

  std::function<Place(std::uint64_t)> place_of_;
  Excuse excuse_;
  Shadow<Cell> shadow_;
  std::vector<Recent> recent_{kRecent};
  std::uint64_t era_ = 1;
  Instant last_release_ = 0;
  ThreadId running_{};
  std::vector<Clock> threads_;
  std::vector<Clock> marks_;
  std::vector<std::uint32_t> free_marks_;
  std::vector<const AccessProbe*> probes_;
  std::map<const AccessProbe*, bool> polls_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::size_t> race_numbers_;
  std::vector<Race> races_;
  std::set<const AccessProbe*> contended_;
};

}  // namespace samerun
