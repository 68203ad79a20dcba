#include "racemem/inference/fields.h"

#include <algorithm>

#include "enforce/patch/x86_64/code_map.h"

namespace samerun {
namespace {

bool LeadsToIndirectCall(const AccessProbe& load) {
  constexpr std::size_t kFarthest = 8;
  if (!load.module || load.writes() || load.size != sizeof(void*)) return false;
  const auto listing = load.module->code().ListingAt(load.offset);
  const std::vector<Instruction>& code = listing->instructions;
  const std::size_t first = listing->IndexOf(load.offset).value_or(code.size());
  for (std::size_t i = first; i < std::min(first + kFarthest, code.size()); ++i) {
    if (code[i].flow == Flow::kIndirectCall || code[i].flow == Flow::kIndirectJump) return true;
  }
  return false;
}

}  // namespace

void Intersect(std::optional<LockSet>& common, const LockSet& locks) {
  if (!common) common = locks;
  std::erase_if(*common, [&](const Field* lock) { return std::ranges::count(locks, lock) == 0; });
}

Field& Field::Root() {
  Field* root = this;
  while (root->parent != nullptr) root = root->parent;
  if (root != this) parent = root;
  return *root;
}

void Field::Absorb(Field& other) {
  if (&other == this) return;
  other.parent = this;
  is_array = true;
  offset = std::min(offset, other.offset);
  shared = shared || other.shared;
  changed = changed || other.changed;
  used_unlocked = used_unlocked || other.used_unlocked;
  used_under_own_lock = used_under_own_lock || other.used_under_own_lock;
  if (other.locks) Intersect(locks, *other.locks);
  if (other.write_locks) Intersect(write_locks, *other.write_locks);
}

std::string Field::Name() const {
  if (!name.empty()) return name;
  return origin->shape.name + (offset != 0 || origin->on_heap ? "+" + std::to_string(offset) : "") +
         (is_array ? "[]" : "");
}

bool Field::Matters() const {
  if (shared && changed) return true;
  if (used_unlocked || !locks || (is_class_pointer && !changed)) return false;
  if (changed && !origin->on_heap) return true;  // As a queue's tail with one producer.
  // A constant of a contended object, such as a capacity, is part of its invariant. An object with
  // a lock of its own is meant to be shared, even if no recording shows that.
  return origin->contended ? (shared || changed) && (origin->on_heap || origin->shape.part)
                           : used_under_own_lock;
}

Fields::Cell Fields::Describe(const Place& place, Location location, const AccessProbe* user) {
  const bool on_heap = place.kind == Place::kHeap;
  Cell cell{};
  cell.maker = place.kind == Place::kGlobal ? ThreadId{1} : place.thread;
  if (place.kind == Place::kStack && place.thread != ThreadId{1}) return cell;
  const auto [known, added] = by_place_.try_emplace(
      {place.kind, place.module ? place.module->id() : ModuleId{}, place.origin, place.size});
  if (added) {
    if (const std::optional<Shape> shape = finder_(place, user)) {
      known->second = &origins_.try_emplace(shape->key, Origin{*shape, on_heap}).first->second;
    }
  }
  Origin* origin = known->second;
  if (origin == nullptr) return cell;
  const Shape& shape = origin->shape;
  const std::uint64_t offset = place.kind == Place::kGlobal ? place.origin - shape.start
                               : place.kind == Place::kStack && shape.part
                                   ? shape.start - place.size
                                   : place.offset;
  if (on_heap && origin->sizes.size() < kManySizes) origin->sizes.insert(place.size);
  const Shape::Part part = shape.part ? shape.part(offset) : Shape::Part{offset, 0, ""};
  Field*& field = origin->fields[part.offset];
  if (field == nullptr) {
    field = &fields_.emplace_back(
        Field{static_cast<std::uint32_t>(fields_.size()), origin, part.offset, part.name});
    field->is_class_pointer = shape.part ? part.name.find("._vptr") != std::string::npos
                                         : on_heap && offset == 0 && LeadsToIndirectCall(*user);
  }
  cell.field = field;
  cell.size = std::min<std::uint64_t>(part.rest, UINT8_MAX);
  cell.object = on_heap ? location - offset : 0;
  return cell;
}

Fields::Cell* Fields::Find(Location location) {
  for (Cell& cell : cells_.CellsOf(cells_.At(location))) {
    if (cell.mask == 1U << location % kWordSize) return &cell;
  }
  return nullptr;
}

Fields::Cell& Fields::Add(Location location, const Place& place, const AccessProbe* user) {
  Cell cell = Describe(place, location, user);
  cell.mask = static_cast<std::uint8_t>(1U << location % kWordSize);
  return cells_.Push(cells_.At(location), cell);
}

}  // namespace samerun
