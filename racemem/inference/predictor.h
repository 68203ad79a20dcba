// Predicts the races and deadlocks of other orders of a recording's critical sections.
//
// Which thread gets a lock first depends on the number of lanes and on what shares a window. So a
// lock orders two sections here only if the later one learns something from the earlier.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "racemem/detector.h"
#include "racemem/inference/lock_graph.h"
#include "schedstore/format/book.h"

namespace samerun {

class Predictor final : public Listener {
 public:
  using PlaceOf = std::function<Place(std::uint64_t address)>;
  using NameOf = std::function<std::string(const Place&, std::uint64_t address)>;

  // Passes on to `next` the events that it takes.
  Predictor(Detector& next, const PlaceOf& place_of);

  // The races include those that the recording itself has.
  std::vector<Hazard> Hazards(const NameOf& name_of) const;

  void OnAccess(const Access& access) override;
  void OnFresh(Location start, std::uint64_t size) override;
  void OnLock(ThreadId thread, const HeldLock& lock, Instant moment) override;
  void OnRelease(ThreadId thread, Location location, Instant moment) override;
  void OnAcquire(ThreadId thread, Location location) override;
  void OnOrder(ThreadId from, ThreadId to, Instant moment) override;

 private:
  struct Section {
    Instant start, end;
    bool for_reading;
  };
  struct Lock {
    std::uint64_t address;
    Place place;
    std::map<ThreadId, std::vector<Section>> sections{};
  };
  struct Hold {
    HeldLock lock;
    Nesting::Lock known;
    bool follows = false;          // It comes after the lock's earlier sections.
    std::set<Location> learned{};  // What it has read of theirs, and not overwritten.
  };
  struct Strand {
    std::vector<Hold> holds;
    std::set<Site> lock_calls;
  };

  Site CallOf(const HeldLock& lock);
  bool WasInside(const Hold& hold, ThreadId thread, Instant moment) const;
  bool Excuses(const Race::Side& earlier, const Access& later);
  bool Decides(const AccessProbe& probe);
  void Follow(ThreadId thread, Hold& hold);
  void Nest(ThreadId thread, const Hold& wanted, Instant moment);
  bool IsInPool(ThreadId thread) const;
  void AddNestings(const NameOf& name_of, std::vector<Hazard>& hazards) const;

  Detector& next_;
  PlaceOf place_of_;
  Detector races_;
  Detector waits_;  // It sees no access, and only the locks that end a wait.
  std::unordered_map<ThreadId, Strand> strands_;
  std::size_t learned_ = 0;  // The sum over all holds, which is mostly 0.
  std::map<Location, std::uint64_t> lock_ids_;
  std::vector<Lock> locks_;
  std::unordered_map<std::uint64_t, Site> calls_;
  std::unordered_map<const AccessProbe*, bool> decides_;
  LockGraph graph_;
  std::vector<const Nesting*> of_globals_;
  std::map<std::vector<Site>, LockGraph::Cycle> cycles_;
};

}  // namespace samerun
