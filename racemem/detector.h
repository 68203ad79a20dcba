// Finds data races in a stream of events, by happens-before.
//
// Only one thread runs at a time, so the moments of the trace serve as every thread's clock.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "racemem/execution.h"
#include "racemem/repeated_reads.h"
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
  bool withdrawn = false;  // Its word has turned out to be a futex.
};

class Detector final : public Listener {
 public:
  // Says that two accesses in no order are no race all the same. It may call OnAcquire.
  using Excuse = std::function<bool(const Race::Side& earlier, const Access& later)>;

  explicit Detector(std::function<Place(std::uint64_t)> place_of, Excuse excuse = {})
      : place_of_(std::move(place_of)), excuse_(std::move(excuse)) {}

  // Has `twin`, which is told of the other events and keeps another order, check the accesses too.
  // It hears of a word only once that is shared, and starts from what is remembered here.
  void ShareAccessesWith(Detector& twin) { twin_ = &twin; }

  // Whether what `thread` did at that moment happens before what `other` does next.
  bool Precedes(ThreadId thread, Instant moment, ThreadId other);

  // In the order in which they were found.
  std::vector<Race> races() const;
  // The instructions that used an atomic on a page that threads share.
  std::vector<const AccessProbe*> contended_atomics() const;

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
    ThreadId thread;      // kNone for a mark.
    std::uint32_t probe;  // For a mark, the number of its clock.
    std::uint8_t mask;
    bool writes : 1;
    bool atomic : 1;
    Instant moment : 48;
  };
  static_assert(sizeof(Cell) == 16);
  // Flagged once its word is shared: it has a mark, or a second thread has used it.
  using List = Shadow<Cell>::List;

  struct KnownProbe {
    const AccessProbe* probe = nullptr;
    bool contended = false;
  };

  static constexpr std::size_t kRecent = 2048;
  // A plain access that has been checked, and that stays so while no clock or thread changes.
  struct Recent {
    Location location;
    std::uint64_t era;
    std::uint32_t probe;
    bool clean;        // As Check returned.
    bool listed;       // In `repeated_`.
    Instant repeated;  // When a store was last made again, unless its cell knows that.
  };

  Clock& ClockOf(ThreadId thread);
  void Publish(ThreadId thread, Instant moment, Clock& to);
  // The clock of a mark that covers any of these bytes, or null.
  Clock* FindMark(const List& list, std::uint8_t mask);
  Clock& Mark(List& list, Location word, std::uint8_t mask);
  void Share(List& list, Location word);
  void Know(const AccessProbe& probe);
  // True if it is now known that the access is plain and has no conflict.
  bool Check(const Access& access);
  // Out of line, so that the common case above it stays small.
  [[gnu::noinline]] bool CheckAnew(const Access& access, Recent& recent);
  // Dates the running thread's store by its last repetition, since it may prove to be a release.
  void DateStore(Recent& store);
  void SwitchTo(ThreadId thread);
  // True if the access is plain.
  bool OnWord(const Access& access, List& list, Location word, std::uint8_t mask);
  void OnConflict(const Cell& earlier, const Access& later, bool atomic, std::uint64_t address);
  void NoteContended(const AccessProbe& first, const AccessProbe& second);
  bool Polls(const AccessProbe& probe);

  std::function<Place(std::uint64_t)> place_of_;
  Excuse excuse_;
  Detector* twin_ = nullptr;
  Shadow<Cell> shadow_;
  std::vector<Recent> recent_{kRecent};
  std::vector<Recent*> repeated_;
  RepeatedReads reads_;
  std::uint64_t era_ = 1;  // Grows when a clock is published, memory is fresh, or threads switch.
  std::uint64_t conflicts_ = 0;
  Instant last_release_ = 0;
  ThreadId running_{};
  std::vector<Clock> threads_;
  std::vector<Clock> marks_;
  std::vector<std::uint32_t> free_marks_;
  std::vector<KnownProbe> probes_;  // By number.
  std::map<const AccessProbe*, bool> polls_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::size_t> race_numbers_;
  std::vector<Race> races_;
  std::multimap<Location, std::size_t> on_futex_words_;  // The races on what may be a futex.
};

}  // namespace samerun
