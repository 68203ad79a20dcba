#include "supervisor/stacks/debug_file.h"

#include <dwarf.h>
#include <gelf.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string_view>
#include <tuple>

namespace samerun {
namespace {

bool HasCompressedSection(Elf* elf) {
  std::size_t names = 0;
  if (elf_getshdrstrndx(elf, &names) != 0) return false;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    if ((header.sh_flags & SHF_COMPRESSED) != 0) return true;
    const char* name = elf_strptr(elf, names, header.sh_name);
    if (name != nullptr && std::string_view(name).starts_with(".zdebug")) return true;
  }
  return false;
}

std::string Text(const char* text) { return text == nullptr ? "" : text; }

std::string NameOf(Dwarf_Die& function) {
  Dwarf_Attribute attribute;
  const char* name =
      dwarf_formstring(dwarf_attr_integrate(&function, DW_AT_linkage_name, &attribute));
  return Text(name != nullptr ? name : dwarf_diename(&function));
}

Dwarf_Word Number(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  return dwarf_formudata(dwarf_attr(&entry, name, &attribute), &value) == 0 ? value : 0;
}

// Null unless the attribute is a location of one step.
const Dwarf_Op* OnlyStep(Dwarf_Die& entry, unsigned name, Dwarf_Attribute& attribute) {
  Dwarf_Op* steps = nullptr;
  std::size_t count = 0;
  const bool found = dwarf_getlocation(dwarf_attr(&entry, name, &attribute), &steps, &count) == 0;
  return found && count == 1 ? steps : nullptr;
}

// The calls that were inlined at `offset`, innermost first.
std::vector<Dwarf_Die> InlinedCalls(Dwarf_Die scope, std::uint64_t offset) {
  std::vector<Dwarf_Die> calls;
  Dwarf_Die* scopes = nullptr;
  if (dwarf_getscopes(&scope, offset, &scopes) <= 0) return calls;
  scope = scopes[0];
  std::free(scopes);
  // Unlike the first list, this one goes on through the callers.
  const int count = dwarf_getscopes_die(&scope, &scopes);
  if (count <= 0) return calls;
  for (Dwarf_Die& each : std::span(scopes, count)) {
    if (dwarf_tag(&each) == DW_TAG_inlined_subroutine) calls.push_back(each);
  }
  std::free(scopes);
  return calls;
}

}  // namespace

Elf* OpenElf(std::span<const std::byte> bytes) {
  elf_version(EV_CURRENT);
  return elf_memory(const_cast<char*>(reinterpret_cast<const char*>(bytes.data())), bytes.size());
}

DebugFile::DebugFile(std::span<const std::byte> bytes) {
  elf_.reset(OpenElf(bytes));
  // libelf rewrites a section's header in place when it decompresses it.
  if (elf_ && HasCompressedSection(elf_.get())) {
    copy_.assign(bytes.begin(), bytes.end());
    elf_.reset(OpenElf(copy_));
  }
  if (!elf_) return;
  ReadSymbols();
  dwarf_.reset(dwarf_begin_elf(elf_.get(), DWARF_C_READ, nullptr));
  if (dwarf_) ReadUnits();
}

void DebugFile::ReadSymbols() {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_.get(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr ||
        (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM)) {
      continue;
    }
    Elf_Data* table = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(table, i, &symbol) != nullptr; ++i) {
      const int type = GELF_ST_TYPE(symbol.st_info);
      const char* name = elf_strptr(elf_.get(), header.sh_link, symbol.st_name);
      if (name == nullptr || symbol.st_shndx == SHN_UNDEF || symbol.st_size == 0) continue;
      if (type == STT_FUNC) functions_.push_back({symbol.st_value, symbol.st_size, name});
      if (type == STT_OBJECT) variables_.push_back({symbol.st_value, symbol.st_size, name});
    }
  }
  // Of aliases, the last is used: one without a leading underscore, if there is one.
  const auto order = [](const Symbol& s) { return std::tuple(s.start, s.name[0] != '_'); };
  std::ranges::stable_sort(functions_, {}, order);
  std::ranges::stable_sort(variables_, {}, order);
}

// libdw's own index needs .debug_aranges, which Clang leaves out.
void DebugFile::ReadUnits() {
  Dwarf_Die unit;
  for (Dwarf_CU* at = nullptr;
       dwarf_get_units(dwarf_.get(), at, &at, nullptr, nullptr, &unit, nullptr) == 0;) {
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (std::ptrdiff_t next = 0; (next = dwarf_ranges(&unit, next, &base, &start, &end)) > 0;) {
      if (start != 0 && start < end) units_.push_back({start, end, unit});
    }
  }
  // The first unit with a copy of an inline function is the one whose copy was linked.
  std::ranges::reverse(units_);
  std::ranges::stable_sort(units_, {}, &UnitRange::start);
}

const DebugFile::Symbol* DebugFile::SymbolAt(std::uint64_t offset, bool is_function) const {
  const auto& symbols = is_function ? functions_ : variables_;
  const auto after = std::ranges::upper_bound(symbols, offset, {}, &Symbol::start);
  if (after == symbols.begin()) return nullptr;
  const Symbol& symbol = *std::prev(after);
  return offset - symbol.start < symbol.size ? &symbol : nullptr;
}

std::optional<Dwarf_Die> DebugFile::UnitAt(std::uint64_t offset) const {
  const auto after = std::ranges::upper_bound(units_, offset, {}, &UnitRange::start);
  if (after == units_.begin() || offset >= std::prev(after)->end) return std::nullopt;
  return std::prev(after)->unit;
}

std::vector<std::string> DebugFile::InlinedAt(std::uint64_t offset) const {
  std::vector<std::string> names;
  if (const std::optional<Dwarf_Die> unit = UnitAt(offset)) {
    for (Dwarf_Die& call : InlinedCalls(*unit, offset)) names.insert(names.begin(), NameOf(call));
  }
  return names;
}

std::optional<DataType> DebugFile::VariableType(std::uint64_t start) {
  if (!statics_) {
    auto& statics = statics_.emplace();
    const auto note = [&statics](Dwarf_Die entry) {
      Dwarf_Attribute attribute;
      const Dwarf_Op* steps = OnlyStep(entry, DW_AT_location, attribute);
      if (dwarf_tag(&entry) != DW_TAG_variable || steps == nullptr) return;
      Dwarf_Addr address = steps->number;
      Dwarf_Attribute indexed;
      if (steps->atom == DW_OP_addr ||
          (steps->atom == DW_OP_addrx && dwarf_getlocation_attr(&attribute, steps, &indexed) == 0 &&
           dwarf_formaddr(&indexed, &address) == 0)) {
        statics.emplace(address, entry);
      }
    };
    std::set<const void*> read;
    for (const UnitRange& range : units_) {
      if (read.insert(range.unit.addr).second) ForEachEntry(range.unit, note);
    }
  }
  const auto found = statics_->find(start);
  return found != statics_->end() ? TypeOf(found->second) : std::nullopt;
}

std::optional<DataType> DebugFile::BlockType(std::uint64_t offset, std::uint64_t size) const {
  const std::optional<Dwarf_Die> unit = UnitAt(offset);
  if (!unit) return std::nullopt;
  std::optional<DataType> type;
  std::optional<DataType> allocated;
  // Inner scopes come later, and so prevail.
  ForEachEntry(*unit, [&](Dwarf_Die scope) {
    if (dwarf_haspc(&scope, offset) <= 0) return;
    if (auto inner = PointeeOfSize(scope, size)) type = std::move(inner);
    if (auto inner = AllocatedBy(scope)) allocated = std::move(inner);
  });
  if (allocated) return allocated;
  return type ? type : PointeeOfSize(*unit, size);
}

const std::vector<DebugFile::Local>& DebugFile::LocalsAt(std::uint64_t offset) {
  const auto [entry, added] = locals_.try_emplace(offset);
  std::vector<Local>& locals = entry->second;
  const std::optional<Dwarf_Die> unit = UnitAt(offset);
  if (!added || !unit) return locals;
  bool base_is_known = false;
  ForEachEntry(*unit, [&](Dwarf_Die scope) {
    if (dwarf_haspc(&scope, offset) <= 0) return;
    Dwarf_Attribute attribute;
    if (const Dwarf_Op* base = OnlyStep(scope, DW_AT_frame_base, attribute)) {
      base_is_known = base->atom == DW_OP_call_frame_cfa;
    }
    Dwarf_Die child;
    for (int end = dwarf_child(&scope, &child); end == 0 && base_is_known;
         end = dwarf_siblingof(&child, &child)) {
      const Dwarf_Op* place = OnlyStep(child, DW_AT_location, attribute);
      if (place == nullptr || place->atom != DW_OP_fbreg) continue;
      if (const std::optional<DataType> type = TypeOf(child)) {
        locals.push_back({Text(dwarf_diename(&child)), -place->number, *type});
      }
    }
  });
  return locals;
}

SourcePlace DebugFile::PlaceOf(std::uint64_t offset) const {
  const std::optional<Dwarf_Die> found = UnitAt(offset);
  if (!found) return {};
  Dwarf_Die unit = *found;
  Dwarf_Line* row = dwarf_getsrc_die(&unit, offset);
  Dwarf_Files* files = nullptr;
  if (row == nullptr || dwarf_getsrcfiles(&unit, &files, nullptr) != 0) return {};
  SourcePlace place;
  place.file = Text(dwarf_linesrc(row, nullptr, nullptr));
  dwarf_lineno(row, &place.line);
  for (Dwarf_Die& call : InlinedCalls(unit, offset)) {
    if (!place.file.starts_with("/usr/") || place.file.find("/include/") == std::string::npos) {
      place.function = NameOf(call);
      break;
    }
    place.file = Text(dwarf_filesrc(files, Number(call, DW_AT_call_file), nullptr, nullptr));
    place.line = static_cast<int>(Number(call, DW_AT_call_line));
  }
  return place;
}

}  // namespace samerun
