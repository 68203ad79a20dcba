// The symbols and DWARF of one ELF file.
#pragma once

#include <elfutils/libdw.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "supervisor/stacks/data_type.h"

namespace samerun {

struct SourcePlace {
  std::string function;  // As the linker knows it. Empty unless it was inlined here.
  std::string file;
  int line = 0;
};

// `bytes` must outlive the result, which is null if they are no ELF file.
Elf* OpenElf(std::span<const std::byte> bytes);

class DebugFile {
 public:
  struct Symbol {
    std::uint64_t start, size;
    const char* name;
  };

  // `bytes` must outlive this. A file that cannot be read knows nothing.
  explicit DebugFile(std::span<const std::byte> bytes);

  const Symbol* SymbolAt(std::uint64_t offset, bool is_function) const;
  SourcePlace PlaceOf(std::uint64_t offset) const;
  // The functions that were inlined at `offset`, outermost first, as the linker knows them.
  std::vector<std::string> InlinedAt(std::uint64_t offset) const;

  // Of the static variable that begins at `start`.
  std::optional<DataType> VariableType(std::uint64_t start);
  // What a C++ allocator at `offset` allocates. Or else the one structure of this size that the
  // function has pointers to, or else the one that its source file has.
  std::optional<DataType> BlockType(std::uint64_t offset, std::uint64_t size) const;

  struct Local {
    std::string name;
    std::uint64_t depth;  // How far below the caller's stack pointer it begins.
    DataType type;
  };
  // The variables in scope at `offset` that have a fixed place in the function's frame.
  const std::vector<Local>& LocalsAt(std::uint64_t offset);

 private:
  struct UnitRange {
    std::uint64_t start, end;
    Dwarf_Die unit;
  };

  void ReadSymbols();
  void ReadUnits();
  std::optional<Dwarf_Die> UnitAt(std::uint64_t offset) const;

  std::vector<std::byte> copy_;
  std::unique_ptr<Elf, decltype(&elf_end)> elf_{nullptr, elf_end};
  std::unique_ptr<Dwarf, decltype(&dwarf_end)> dwarf_{nullptr, dwarf_end};
  std::vector<Symbol> functions_, variables_;  // Sorted by start, like the next.
  std::vector<UnitRange> units_;
  std::optional<std::map<std::uint64_t, Dwarf_Die>> statics_;  // Read when first needed.
  std::map<std::uint64_t, std::vector<Local>> locals_;
};

}  // namespace samerun
