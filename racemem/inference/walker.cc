#include "racemem/inference/walker.h"

#include <algorithm>

namespace samerun {
namespace {

constexpr ThreadId kMainThread{1};
constexpr int kMostPieces = 8;
// An instruction that reaches so many offsets in one kind of object indexes an array.
constexpr std::size_t kArrayOffsets = 3;

// The locks in a large block of no known type are taken for an array, and so for one field.
Field* ClassOfLock(Field* lock) {
  constexpr std::uint64_t kLargeBlock = 1024;
  if (lock == nullptr) return nullptr;
  Origin& origin = *lock->origin;
  if (origin.shape.part || origin.sizes.empty() || *origin.sizes.rbegin() < kLargeBlock)
    return lock;
  if (origin.first_lock == nullptr) origin.first_lock = lock;
  return origin.first_lock;
}

}  // namespace

void Walker::Begin(const Execution& execution) {
  execution_ = &execution;
  strands_.clear();
  on_main_stack_.clear();
  last_ = nullptr;
  fields_.ForgetObjects();
}

Walker::Strand& Walker::StrandOf(ThreadId id) {
  if (last_ == nullptr || last_->id != id) last_ = &strands_[id];
  last_->id = id;
  return *last_;
}

// A call may have been left by a jump or an exception, so the slots decide.
void Walker::OnReturn(ThreadId thread, std::uint64_t slot) {
  std::vector<Call>& calls = StrandOf(thread).calls;
  while (!calls.empty() && calls.back().slot <= slot) calls.pop_back();
  if (thread != kMainThread) return;
  while (!on_main_stack_.empty() && on_main_stack_.begin()->first < slot) {
    fields_.Forget(on_main_stack_.extract(on_main_stack_.begin()).mapped(), 1);
  }
}

Fields::Cell& Walker::CellAt(Location location, std::uint64_t address, const Access& access) {
  if (Fields::Cell* cell = fields_.Find(location)) return *cell;
  Place place = execution_->PlaceOf(address);
  if (place.kind == Place::kStack && place.thread == kMainThread) {
    on_main_stack_[address] = location;
    const std::vector<Call>& calls = strands_[kMainThread].calls;
    const auto made =
        std::ranges::find_if(calls, [address](const Call& call) { return call.slot < address; });
    const AccessProbe* inside = made != calls.end()            ? made->probe
                                : access.thread == kMainThread ? access.probe
                                                               : nullptr;
    place.size = 0;
    if (inside != nullptr && made != calls.begin()) {
      place.module = inside->module;
      place.origin = inside->offset;
      place.size = std::prev(made)->slot + kWordSize - address;
    }
  }
  return fields_.Add(location, place, access.probe);
}

void Walker::OnCall(ThreadId thread, const AccessProbe& probe, std::uint64_t slot) {
  OnReturn(thread, slot);
  Strand& strand = StrandOf(thread);
  strand.calls.push_back({&probe, slot, ++serial_});
  ++strand.clock;
}

void Walker::OnRelease(ThreadId thread, Location, Instant) {
  if (thread != execution_->thread()) return;
  Strand& strand = StrandOf(thread);
  const auto released = [this](const Hold& hold) {
    return std::ranges::count(execution_->locks(), hold.lock.location, &HeldLock::location) == 0;
  };
  if (std::erase_if(strand.holds, released) != 0) ++strand.stretch;
}

void Walker::OnWait(ThreadId thread) {
  Strand& strand = StrandOf(thread);
  strand.last_wait = ++strand.clock;
}

void Walker::OnAccess(const Access& access) {
  if (access.frees) return;
  Strand& strand = StrandOf(access.thread);
  for (const HeldLock& lock : execution_->locks()) {
    const auto same = [&lock](const Hold& hold) { return hold.lock.location == lock.location; };
    if (std::ranges::any_of(strand.holds, same)) continue;
    const Fields::Cell& cell = CellAt(lock.location, lock.address, access);
    strand.holds.push_back({lock, ClassOfLock(cell.field), cell.object, ++serial_});
    ++strand.stretch;
  }
  // A compiler may serve neighbouring fields with one wide access.
  std::uint64_t done = 0;
  for (int piece = 0; piece < kMostPieces && done < access.size; ++piece) {
    Fields::Cell& cell = CellAt(access.location + done, access.address + done, access);
    if (cell.field == nullptr) return;
    done += cell.size != 0 ? cell.size : access.probe->size != 0 ? kWordSize : access.size;
    OnField(strand, access, cell, piece);
  }
}

bool Walker::Protects(const Strand& thread, const Hold& hold, const Field& field, Location object) {
  if (hold.field == nullptr || &hold == &thread.holds.back()) return true;
  if (hold.field->origin == field.origin && hold.object != object) return false;
  return field.write_locks && std::ranges::count(*field.write_locks, hold.field) != 0;
}

void Census::FindArrays(const AccessProbe* probe, int piece, Field& field) {
  std::vector<Field*>& reached = reached_[{probe, piece, field.origin}];
  if (reached.size() < kArrayOffsets && std::ranges::count(reached, &field) == 0) {
    reached.push_back(&field);
  }
  if (reached.size() < kArrayOffsets) return;
  Field& root = reached[0]->Root();
  for (Field* other : {reached[1], reached[2], &field}) root.Absorb(other->Root());
}

void Census::OnField(Strand& thread, const Access& access, Fields::Cell& cell, int piece) {
  if (cell.first_user == ThreadId::kNone) cell.first_user = thread.id;
  const bool by_maker = thread.id == cell.maker;
  const bool sets_up = by_maker && cell.first_user == thread.id && thread.holds.empty();
  if (sets_up) return;
  cell.field->copied_whole |= access.probe->size == 0;
  if (cell.size == 0 && std::exchange(cell.last_probe, access.probe) != access.probe &&
      (!by_maker || !thread.holds.empty())) {
    FindArrays(access.probe, piece, *cell.field);
  }
  Field& field = cell.field->Root();
  const bool writes = access.probe->writes();
  field.shared = field.shared || cell.first_user != thread.id;
  field.changed = field.changed || writes;
  if (thread.holds.empty()) {
    // The maker may look at the results at the end.
    field.used_unlocked = field.used_unlocked || !by_maker;
    return;
  }
  held_.clear();
  for (const Hold& hold : thread.holds) {
    if (hold.field == nullptr) continue;
    held_.push_back(hold.field);
    if (cell.object != 0 && hold.object == cell.object) field.used_under_own_lock = true;
  }
  Intersect(field.locks, held_);
  if (writes) Intersect(field.write_locks, held_);
}

void Census::End() {
  reached_.clear();
  // Blocks of many sizes that are copied from their first byte on are buffers, and have no header.
  for (Field& field : fields_.all()) {
    const Origin& origin = *field.origin;
    const auto& [offset, first] = *origin.fields.begin();
    if (!origin.shape.part && origin.sizes.size() == kManySizes && offset == 0 &&
        first->copied_whole) {
      first->Root().Absorb(field.Root());
    }
  }
  for (const Field& field : fields_.all()) {
    if (field.shared && field.changed) field.origin->contended = true;
  }
}

}  // namespace samerun
