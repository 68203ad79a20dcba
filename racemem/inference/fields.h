// Says which field of which object an access is to. Fields outlast a recording; objects do not.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "racemem/shadow.h"

namespace samerun {

// A variable, or a kind of object. Objects with equal keys have the same fields.
struct Shape {
  struct Part {
    std::uint64_t offset;  // The same for every element of an array.
    std::uint64_t rest;    // Bytes from the offset that was asked for to the part's end.
    std::string name;
  };
  std::string key, name;
  std::uint64_t start = 0;  // Of a global, in its module; of a local, below its frame.
  std::function<Part(std::uint64_t offset)> part{};  // Empty if the type is not known.
};
// No value for memory that holds no fields. `user` is the first instruction to touch the place.
// On the main stack, a place's `module` and `origin` are an instruction of the function whose frame
// it is in, and `size` is its distance below that frame's top.
using ShapeFinder = std::function<std::optional<Shape>(const Place&, const AccessProbe* user)>;

struct Field;
using LockSet = std::vector<const Field*>;

inline constexpr std::size_t kManySizes = 3;

struct Origin {
  Shape shape;
  bool on_heap = false;
  bool contended = false;           // Threads share and change one of its fields.
  std::set<std::uint64_t> sizes{};  // The first few that its blocks had.
  Field* first_lock = nullptr;
  std::map<std::uint64_t, Field*> fields{};
};

struct Field {
  // The field that stands for all elements of an array with no known type.
  Field& Root();
  void Absorb(Field& other);
  std::string Name() const;
  // Whether it can be in an atomic set. Ask a root, once every recording has had its census.
  bool Matters() const;

  std::uint32_t number;
  Origin* origin;
  std::uint64_t offset;
  std::string name;
  Field* parent = nullptr;
  bool is_array = false;
  bool is_class_pointer = false;  // A C++ object's, to its virtual functions.
  bool copied_whole = false;      // By memcpy or its like.
  bool shared = false;            // Two threads used it in one object.
  bool changed = false;           // Other than by the object's maker, to set it up.
  bool used_unlocked = false;
  bool used_under_own_lock = false;      // One in the same object.
  std::optional<LockSet> locks{};        // Held at every access that held any.
  std::optional<LockSet> write_locks{};  // The same, for writes.
};

// Narrows `common` to what `locks` has too.
void Intersect(std::optional<LockSet>& common, const LockSet& locks);

class Fields {
 public:
  explicit Fields(ShapeFinder finder) : finder_(std::move(finder)) {}

  // What is known about the bytes from one address on.
  struct Cell {
    std::uint8_t mask;
    std::uint8_t size;  // 0 if the type is not known.
    ThreadId maker, first_user, last_writer;
    Field* field;     // May be null.
    Location object;  // 0 for all that is not on the heap.
    Instant written;
    const AccessProbe* last_probe;
  };
  // Null if it has not been added. The cell lasts until the next Add.
  Cell* Find(Location location);
  Cell& Add(Location location, const Place& place, const AccessProbe* user);
  void Forget(Location start, std::uint64_t size) {
    cells_.Clear(start, size, [](const Cell&) {});
  }
  void ForgetObjects() { cells_ = {}; }

  std::deque<Field>& all() { return fields_; }

 private:
  Cell Describe(const Place& place, Location location, const AccessProbe* user);

  ShapeFinder finder_;
  std::map<std::string, Origin> origins_;
  std::map<std::tuple<Place::Kind, ModuleId, std::uint64_t, std::uint64_t>, Origin*> by_place_;
  std::deque<Field> fields_;
  Shadow<Cell> cells_;
};

}  // namespace samerun
