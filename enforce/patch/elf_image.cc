#include "enforce/patch/elf_image.h"

#include <algorithm>
#include <cstring>

#include "enforce/patch/x86_64/instruction.h"

namespace samerun {
namespace {

constexpr std::uint64_t kAddressLimit = std::uint64_t{1} << 56;  // Keeps sums from overflowing.
constexpr Elf64_Versym kHiddenVersion = 0x8000;

}  // namespace

template <typename T>
std::span<const T> ElfImage::Table(std::uint64_t offset, std::uint64_t size) const {
  if (offset > file_.size() || size > file_.size() - offset || offset % alignof(T) != 0) return {};
  return {reinterpret_cast<const T*>(file_.data() + offset), size / sizeof(T)};
}

template <typename T>
std::span<const T> ElfImage::Table(const Elf64_Shdr& section) const {
  if (section.sh_type == SHT_NOBITS) return {};
  return Table<T>(section.sh_offset, section.sh_size);
}

std::optional<ElfImage> ElfImage::Parse(std::span<const std::byte> file) {
  ElfImage image;
  image.file_ = file;
  const auto headers = image.Table<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr));
  if (headers.empty()) return std::nullopt;
  const Elf64_Ehdr& header = headers.front();
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
      header.e_machine != kElfMachine || (header.e_type != ET_EXEC && header.e_type != ET_DYN)) {
    return std::nullopt;
  }
  image.segments_ = image.Table<Elf64_Phdr>(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  image.sections_ = image.Table<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  image.section_names_ = header.e_shstrndx;
  image.FindCode();
  return image;
}

void ElfImage::FindCode() {
  std::vector<Region> found;
  const auto add = [&](std::uint64_t start, std::uint64_t size) {
    const auto bytes = BytesFrom(start);
    if (size > 0 && size <= bytes.size()) found.push_back({start, bytes.first(size)});
  };
  for (const Elf64_Shdr& section : sections_) {
    if ((section.sh_flags & SHF_EXECINSTR) != 0) add(section.sh_addr, section.sh_size);
  }
  if (found.empty()) {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0) {
        add(segment.p_vaddr, segment.p_filesz);
      }
    }
  }
  std::ranges::stable_sort(found, {}, &Region::start);
  std::size_t room = file_.size();
  for (const Region& region : found) {
    if (region.bytes.size() > room || (!code_.empty() && region.start < code_.back().end())) {
      continue;
    }
    room -= region.bytes.size();
    code_.push_back(region);
  }
}

std::span<const std::byte> ElfImage::BytesFrom(std::uint64_t address) const {
  if (address >= kAddressLimit) return {};
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_LOAD || address < segment.p_vaddr) continue;
    const auto bytes = Table<std::byte>(segment.p_offset, segment.p_filesz);
    if (address - segment.p_vaddr < bytes.size()) return bytes.subspan(address - segment.p_vaddr);
  }
  return {};
}

std::string_view ElfImage::String(std::size_t section, std::uint64_t offset) const {
  if (section >= sections_.size()) return {};
  const auto strings = Table<char>(sections_[section]);
  if (offset >= strings.size()) return {};
  return {&strings[offset], strnlen(&strings[offset], strings.size() - offset)};
}

Region ElfImage::Section(std::string_view name) const {
  for (const Elf64_Shdr& section : sections_) {
    if (String(section_names_, section.sh_name) == name) {
      return {section.sh_addr, Table<std::byte>(section)};
    }
  }
  return {};
}

std::span<const std::byte> ElfImage::BuildId() const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_NOTE) continue;
    const std::uint64_t mask = segment.p_align == 8 ? 7 : 3;
    const auto notes = Table<std::byte>(segment.p_offset, segment.p_filesz);
    for (std::uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= notes.size();) {
      Elf64_Nhdr note;
      std::memcpy(&note, &notes[at], sizeof note);
      const std::uint64_t name = at + sizeof note;
      const std::uint64_t value = (name + note.n_namesz + mask) & ~mask;
      if (value + note.n_descsz > notes.size()) break;
      if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
          std::memcmp(&notes[name], ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
        return notes.subspan(value, note.n_descsz);
      }
      at = (value + note.n_descsz + mask) & ~mask;
    }
  }
  return {};
}

std::string_view ElfImage::DynamicString(std::int64_t tag) const {
  const auto dynamic = std::ranges::find(sections_, Elf64_Word{SHT_DYNAMIC}, &Elf64_Shdr::sh_type);
  if (dynamic == sections_.end()) return {};
  const auto entries = Table<Elf64_Dyn>(*dynamic);
  const auto entry = std::ranges::find(entries, tag, &Elf64_Dyn::d_tag);
  return entry == entries.end() ? "" : String(dynamic->sh_link, entry->d_un.d_val);
}

std::vector<FunctionSymbol> ElfImage::Functions(int symbol_type) const {
  std::vector<FunctionSymbol> functions;
  for (const Elf64_Word type : {SHT_DYNSYM, SHT_SYMTAB}) {
    const auto table = std::ranges::find(sections_, type, &Elf64_Shdr::sh_type);
    if (table == sections_.end()) continue;
    std::span<const Elf64_Versym> versions;
    const auto versym =
        std::ranges::find(sections_, Elf64_Word{SHT_GNU_versym}, &Elf64_Shdr::sh_type);
    if (type == SHT_DYNSYM && versym != sections_.end()) versions = Table<Elf64_Versym>(*versym);
    const auto symbols = Table<Elf64_Sym>(*table);
    functions.reserve(functions.size() + symbols.size());
    for (std::size_t i = 0; i < symbols.size(); ++i) {
      const Elf64_Sym& symbol = symbols[i];
      if (ELF64_ST_TYPE(symbol.st_info) != symbol_type || symbol.st_shndx == SHN_UNDEF) continue;
      functions.push_back({String(table->sh_link, symbol.st_name), symbol.st_value, symbol.st_size,
                           i < versions.size() && (versions[i] & kHiddenVersion) != 0});
    }
  }
  return functions;
}

}  // namespace samerun
