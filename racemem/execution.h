// Turns a trace into a stream of events, and knows at each what the threads hold and what the
// memory is.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "racemem/probes.h"

namespace samerun {

// The position of an event in the trace. It is the same in each replay with the same probes.
using Instant = std::uint64_t;
// An address, with the number of its address space or shared object above it.
using Location = std::uint64_t;

struct Access {
  Instant moment;
  ThreadId thread;
  const AccessProbe* probe;
  Location location;
  std::uint64_t address;  // As the thread sees it.
  std::uint64_t size;
  bool frees = false;
};

struct HeldLock {
  Location location;
  std::uint64_t address;
  bool for_reading;
  std::uint64_t caller;  // The return address of the call that took it.
  enum Way : std::uint8_t { kPlainly, kTried, kAfterWait } way;
};

// What an address is part of.
struct Place {
  enum Kind : std::uint8_t { kUnknown, kGlobal, kHeap, kStack, kMapping, kSharedMapping };
  Kind kind = kUnknown;
  std::shared_ptr<const Module> module{};  // A global's, or that of the call that allocated it.
  std::uint64_t origin = 0;  // In `module`: the global, or that call's return address.
  std::uint64_t offset = 0;  // In the block or mapping.
  std::uint64_t size = 0;
  Instant made = 0;
  ThreadId thread{};         // The one that made it, or whose stack it is.
  std::uint64_t stride = 0;  // The size of an element, if calloc made it.
};

class Listener {
 public:
  virtual ~Listener() = default;

  // From the moment that the guest has a second thread. A long access comes page by page.
  virtual void OnAccess(const Access& access) = 0;
  // The memory has been handed out anew, and has no past.
  virtual void OnFresh(Location, std::uint64_t /*size*/) {}
  // With ProbeOptions::calls. `slot` is where the return address is.
  virtual void OnCall(ThreadId, const AccessProbe&, std::uint64_t /*slot*/) {}
  virtual void OnReturn(ThreadId, std::uint64_t /*slot*/) {}

  // The thread asks to wait for another, for anything but a lock.
  virtual void OnWait(ThreadId) {}

  // What a thread did before a release happens before what follows a later acquire there.
  virtual void OnRelease(ThreadId, Location, Instant) {}
  virtual void OnAcquire(ThreadId, Location) {}
  // Writers release at the lock's first byte, and readers, who do not order each other, at its
  // second.
  virtual void OnLock(ThreadId thread, const HeldLock& lock, Instant) {
    OnAcquire(thread, lock.location);
    if (!lock.for_reading) OnAcquire(thread, lock.location + 1);
  }
  // All that `from` has done by now happens before all that `to` does next.
  virtual void OnOrder(ThreadId /*from*/, ThreadId /*to*/, Instant) {}
};

class Execution {
 public:
  // Accesses to pages that are not in `shared_pages` are dropped, unless that is null.
  Execution(Probes& probes, Listener& listener, const std::vector<bool>* shared_pages);

  // Takes the next records. They come from the guest's memory, and may be anything.
  void Consume(std::span<const TraceRecord> records);
  // The running process has mapped this code.
  void SetModules(std::span<const MappedModule> modules);

  // While it is skipping, accesses are dropped. All that came before is ordered before what
  // follows.
  void SetSkipping(bool skipping);

  // These are about the thread that ran last, as of the event that the listener is being told of.
  Instant now() const { return now_; }
  ThreadId thread() const { return thread_->id; }
  std::span<const HeldLock> locks() const { return thread_->locks; }
  Place PlaceOf(std::uint64_t address) const;

 private:
  struct Region {
    std::uint64_t size;
    Place::Kind kind;
    ThreadId thread;
    Instant made;
    std::uint64_t caller = 0;
    Location shared_at = 0;
    std::uint64_t stride = 0;
  };
  using Regions = std::map<std::uint64_t, Region>;

  struct Space {
    Location base = 0;
    std::vector<MappedModule> modules;
    Regions blocks, mappings, shared;
    std::unordered_map<std::uint64_t, ThreadId> by_thread_pointer;
    std::unordered_map<std::uint64_t, const AccessProbe*> range_probes;
  };

  struct ThreadState {
    ThreadId id{};
    int pid = 0;
    std::shared_ptr<Space> space;
    std::vector<HeldLock> locks;
    bool inside = false;     // In a function whose accesses do not count.
    bool unsettled = false;  // It may hold a lock that it was not seen to take.
    bool borrowed = false;   // A vfork child, which stands in for its parent.
  };

  void OnNote(const Note& note);
  void OnResume(bool unsettled);
  void OrderAfterAll();
  void OnCall(const Note& note);
  void OnReturn(const Note& note);
  void OnThread(ThreadId child, std::uint64_t stack_pointer, std::uint64_t thread_pointer);
  void OnFork(ThreadId parent, ThreadId child, bool shares_memory);
  void Map(std::uint64_t start, const Region& region);
  void Lock(std::uint64_t address, bool for_reading, std::uint64_t caller, HeldLock::Way way);
  void Unlock(std::uint64_t address);
  void PassBarrier(Location barrier);
  void PassOnce(Location once);
  void Allocate(std::uint64_t address, std::uint64_t size, std::uint64_t caller,
                std::uint64_t stride = 0);
  void Free(std::uint64_t address, std::uint64_t caller);
  const AccessProbe* RangeProbe(std::uint64_t pc, bool written, bool by_call);
  void Touch(const AccessProbe* probe, std::uint64_t address, std::uint64_t size,
             bool frees = false);

  ThreadState& StateOf(ThreadId id);
  Space& space() const { return *thread_->space; }
  bool Counts() const {
    return threads_.size() > 1 && !skipping_ && !thread_->borrowed && !thread_->unsettled;
  }
  Location NewBase();
  Location Locate(std::uint64_t address) const;

  Probes& probes_;
  Listener& listener_;
  const std::vector<bool>* shared_pages_;
  Instant now_ = 0;
  bool skipping_ = false;
  std::unordered_map<ThreadId, ThreadState> threads_;
  ThreadState* thread_;
  std::uint64_t bases_ = 0;
  std::unordered_map<std::uint64_t, Location> shared_objects_;
  std::unordered_map<Location, std::vector<ThreadId>> at_barrier_;
  std::map<Location, ThreadId> once_runners_;  // kNone when it is done.
};

}  // namespace samerun
