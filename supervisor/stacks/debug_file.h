// The symbols and DWARF of one ELF file.
#pragma once

#include <elfutils/libdw.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace samerun {

struct SourcePlace {
  std::string function;  // As the linker knows it. Empty unless it was inlined here.
  std::string file;
  int line = 0;
};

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

 private:
  struct UnitRange {
    std::uint64_t start, end;
    Dwarf_Die unit;
  };

  void ReadSymbols();
  void ReadUnits();

  std::vector<std::byte> copy_;
  std::unique_ptr<Elf, decltype(&elf_end)> elf_{nullptr, elf_end};
  std::unique_ptr<Dwarf, decltype(&dwarf_end)> dwarf_{nullptr, dwarf_end};
  std::vector<Symbol> functions_, variables_;  // Sorted by start, like the next.
  std::vector<UnitRange> units_;
};

}  // namespace samerun
