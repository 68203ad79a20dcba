// The types of a guest's variables and heap blocks, from DWARF.
#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <optional>
#include <string>

namespace samerun {

// Valid as long as its DebugFile.
struct DataType {
  // A member that has none of its own.
  struct Leaf {
    std::uint64_t offset;  // As if every index were zero.
    std::uint64_t rest;    // Bytes from the offset that was asked for to the leaf's end.
    std::string path;      // Such as ".slots[].key".
  };
  // Past its size, the type repeats.
  Leaf LeafAt(std::uint64_t offset) const;

  bool IsStructure() const;

  std::string name;
  std::uint64_t size;
  Dwarf_Die entry;
};

// Calls `visit` for each entry beneath `parent`.
template <typename Visit>
void ForEachEntry(Dwarf_Die parent, const Visit& visit, int depth = 0) {
  constexpr int kDeepest = 64;
  Dwarf_Die child;
  if (depth == kDeepest || dwarf_child(&parent, &child) != 0) return;
  do {
    visit(child);
    ForEachEntry(child, visit, depth + 1);
  } while (dwarf_siblingof(&child, &child) == 0);
}

std::optional<DataType> TypeOf(Dwarf_Die variable);
// What a C++ allocator's `allocate` hands out, if `function` is one.
std::optional<DataType> AllocatedBy(Dwarf_Die function);
// The one structure of this size that anything within `scope` points to.
std::optional<DataType> PointeeOfSize(Dwarf_Die scope, std::uint64_t size);

}  // namespace samerun
