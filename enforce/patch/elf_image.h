// A bounds-checked view of an ELF file in memory. What a malformed file lacks reads as empty.
#pragma once

#include <elf.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace samerun {

// Bytes of the file, and the virtual address of the first.
struct Region {
  std::uint64_t start = 0;
  std::span<const std::byte> bytes;

  std::uint64_t end() const { return start + bytes.size(); }
  bool Holds(std::uint64_t address) const { return address - start < bytes.size(); }
};

struct FunctionSymbol {
  std::string_view name;
  std::uint64_t start;
  std::uint64_t size;
  bool old_version;
};

class ElfImage {
 public:
  // Empty unless `file` is an executable or a shared object for this architecture.
  static std::optional<ElfImage> Parse(std::span<const std::byte> file);

  std::span<const std::byte> file() const { return file_; }
  std::span<const Elf64_Phdr> segments() const { return segments_; }
  // The executable sections, or segments if there is no section table. Sorted and disjoint.
  std::span<const Region> code() const { return code_; }

  // From `address` to the end of the loadable segment that holds it.
  std::span<const std::byte> BytesFrom(std::uint64_t address) const;
  Region Section(std::string_view name) const;
  std::span<const std::byte> BuildId() const;
  // The string of the first dynamic entry with this tag, such as DT_SONAME.
  std::string_view DynamicString(std::int64_t tag) const;
  // The functions that .dynsym and .symtab define; with STT_GNU_IFUNC, those that choose one.
  std::vector<FunctionSymbol> Functions(int symbol_type = STT_FUNC) const;

 private:
  template <typename T>
  std::span<const T> Table(std::uint64_t offset, std::uint64_t size) const;
  template <typename T>
  std::span<const T> Table(const Elf64_Shdr& section) const;
  std::string_view String(std::size_t section, std::uint64_t offset) const;
  void FindCode();

  std::span<const std::byte> file_;
  std::span<const Elf64_Phdr> segments_;
  std::span<const Elf64_Shdr> sections_;
  std::size_t section_names_ = 0;
  std::vector<Region> code_;
};

}  // namespace samerun
