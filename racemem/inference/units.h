// Finds the units of work of atomic sets, and those that give up their protection midway.
#pragma once

#include <array>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "racemem/inference/affinity.h"

namespace samerun {

// Two critical sections in a row, in one call, that each do part of one piece of work.
struct Split {
  enum Kind : std::uint8_t {
    kStaleRead,      // The first only reads, and the second goes on from there.
    kPartialUpdate,  // Each writes fields that the other does not.
  };
  struct Side {
    std::vector<Code> stack;  // Of the section's first access, outermost first.
    const Field* field;
    bool writes;
    const Field* lock;  // May be null.
    Code locked_at;     // The return address of the call that took it.
  };
  Kind kind;
  std::size_t set;
  std::array<Side, 2> sides;
  std::size_t depth;  // The position of the unit of work in both stacks.
  ThreadId thread;
  bool several_threads = false;
  std::uint64_t count = 0;
};

// The third pass.
class Units final : public Walker {
 public:
  // The unit's two instructions, the accesses that they lead to, and the set.
  using Key = std::pair<std::array<Site, 4>, std::size_t>;

  Units(Fields& fields, const std::vector<AtomicSet>& sets);
  void End() override;

  // For each set, an instruction of each function that works on it.
  const std::vector<std::map<Site, Code>>& workers() const { return workers_; }
  // Leaves out reads that no other thread could make stale.
  std::map<Key, Split> Violations() const;

  // From now on, learns nothing, and notes the violations that another thread gets into.
  void WatchForIntruders() { watching_ = true; }
  std::set<Key> TakeIntruded() { return std::exchange(intruded_, {}); }

 private:
  struct Section {
    std::vector<Call> path;  // The calls that lead to its first access, and then that access.
    std::vector<std::uint64_t> holds;
    const Field* field = nullptr;
    const Field* lock = nullptr;
    std::uint64_t address = 0, start = 0, end = 0;
    Code locked_at;
    std::uint64_t read = 0, written = 0;  // A bit for each field of the set.
    bool after_wait = false;
    bool intruded = false;
  };
  // One thread's last two sections on one set of one object.
  struct Track {
    std::size_t set;
    Location object;
    Section previous{}, current{};
    // Since when each instruction has been in use in a call: a step back starts a loop's next pass.
    std::map<std::pair<std::uint64_t, const AccessProbe*>, std::uint64_t> first_seen{};
  };

  void OnField(Strand& thread, const Access& access, Fields::Cell& cell, int piece) override;
  static bool IsUnderItsLock(const Strand& thread, const Field& field);
  Track& TrackOf(ThreadId thread, std::size_t set, Location object);
  void Open(const Strand& thread, Track& track, const Access& access, const Field& field);
  void Judge(ThreadId thread, const Track& track);
  void NoteIntrusion(ThreadId intruder, const Track& entered, bool writes);
  void NoteUnfinished(ThreadId thread, const Track& track);

  const std::vector<AtomicSet>& sets_;
  std::unordered_map<const Field*, std::pair<std::size_t, std::uint64_t>> members_;  // Set and bit.
  std::map<ThreadId, std::vector<Track>> tracks_;
  std::vector<std::map<Site, Code>> workers_;
  std::vector<std::set<ThreadId>> writers_;  // At most two for each set.
  std::map<Key, Split> splits_;
  bool watching_ = false;
  std::set<Key> intruded_;
};

}  // namespace samerun
