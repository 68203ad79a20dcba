// The part that every pass over a trace shares: each thread's calls and locks, and the fields that
// an access covers.
#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "racemem/inference/fields.h"

namespace samerun {

// An instruction that can be named after its replay has ended.
struct Code {
  std::shared_ptr<const Module> module;  // Null for generated code.
  std::uint64_t offset = 0;

  Site site() const { return {module ? module->id() : ModuleId{}, offset}; }
};

class Walker : public Listener {
 public:
  explicit Walker(Fields& fields) : fields_(fields) {}

  // Around each replay. The execution must outlive End.
  void Begin(const Execution& execution);
  virtual void End() {}

  void OnAccess(const Access& access) final;
  void OnFresh(Location start, std::uint64_t size) final { fields_.Forget(start, size); }
  void OnCall(ThreadId thread, const AccessProbe& probe, std::uint64_t slot) final;
  void OnReturn(ThreadId thread, std::uint64_t slot) final;
  void OnRelease(ThreadId thread, Location, Instant) final;
  void OnWait(ThreadId thread) final;

 protected:
  struct Call {
    const AccessProbe* probe;
    std::uint64_t slot;
    std::uint64_t serial;
  };
  // One acquisition of a lock.
  struct Hold {
    HeldLock lock;
    const Field* field;  // May be null.
    Location object;
    std::uint64_t serial;
  };
  struct Strand {
    ThreadId id{};
    std::vector<Call> calls;  // Outermost first.
    std::vector<Hold> holds;
    std::uint64_t clock = 0;      // Counts calls and accesses: the measure of distance.
    std::uint64_t stretch = 0;    // Changes when `holds` does.
    std::uint64_t last_wait = 0;  // By `clock`.
  };

  // `piece` counts the fields of one access.
  virtual void OnField(Strand& thread, const Access& access, Fields::Cell& cell, int piece) = 0;
  // Whether the hold keeps the field's writers out of this object. The innermost is taken to.
  static bool Protects(const Strand& thread, const Hold& hold, const Field& field, Location object);

  const Execution& execution() const { return *execution_; }
  Strand& StrandOf(ThreadId id);

 private:
  Fields::Cell& CellAt(Location location, std::uint64_t address, const Access& access);

  Fields& fields_;
  std::map<std::uint64_t, Location> on_main_stack_;  // The cells there, by address.
  const Execution* execution_ = nullptr;
  std::unordered_map<ThreadId, Strand> strands_;
  Strand* last_ = nullptr;
  std::uint64_t serial_ = 0;
};

// The first pass: which fields there are, who uses them, and under which locks.
class Census final : public Walker {
 public:
  explicit Census(Fields& fields) : Walker(fields), fields_(fields) {}
  void End() override;

 private:
  void OnField(Strand& thread, const Access& access, Fields::Cell& cell, int piece) override;
  void FindArrays(const AccessProbe* probe, int piece, Field& field);

  Fields& fields_;
  LockSet held_;
  std::map<std::tuple<const AccessProbe*, int, const Origin*>, std::vector<Field*>> reached_;
};

}  // namespace samerun
