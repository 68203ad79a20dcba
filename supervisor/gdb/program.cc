#include "supervisor/gdb/program.h"

#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cstring>

#include "enforce/patch/elf_image.h"
#include "enforce/shared/layout.h"
#include "supervisor/gdb/packets.h"

namespace samerun {
namespace {

constexpr std::size_t kMostLibraries = 8192;  // The list may have a cycle.

const Elf64_Phdr* SegmentOf(const MappedModule* mapping, std::uint32_t type) {
  if (mapping == nullptr) return nullptr;
  const auto segments = mapping->module->elf().segments();
  const auto found = std::ranges::find(segments, type, &Elf64_Phdr::p_type);
  return found != segments.end() ? &*found : nullptr;
}

Elf64_Ehdr HeaderOf(const MappedModule& mapping) {
  Elf64_Ehdr header{};
  std::memcpy(&header, mapping.module->bytes().data(), sizeof header);
  return header;
}

std::uint64_t EntryOf(const MappedModule* mapping) {
  return mapping != nullptr ? mapping->bias + HeaderOf(*mapping).e_entry : 0;
}

}  // namespace

Program::Program(const Tracee& tracee) : tracee_(tracee) {
  // The kernel maps the program and its interpreter before all else, in either order.
  const auto modules = tracee.patcher().modules();
  if (modules.empty()) return;
  program_ = &modules[0];
  const auto other = std::ranges::find_if(
      modules, [this](const MappedModule& one) { return one.module != program_->module; });
  if (other == modules.end()) return;
  interpreter_ = &*other;
  if (SegmentOf(program_, PT_INTERP) == nullptr &&
      program_->module->elf().DynamicString(DT_SONAME).starts_with("ld-")) {
    std::swap(program_, interpreter_);
  }
  if (const Elf64_Phdr* name = SegmentOf(program_, PT_INTERP)) {
    interpreter_name_ = tracee.ReadText(program_->bias + name->p_vaddr);
  } else {
    interpreter_ = nullptr;
  }
}

std::string Program::path() const { return program_ != nullptr ? program_->module->path() : ""; }

std::uint64_t Program::entry() const { return EntryOf(program_); }
std::uint64_t Program::interpreter_entry() const { return EntryOf(interpreter_); }

std::string Program::AuxiliaryVector() const {
  const Elf64_Phdr* first = SegmentOf(program_, PT_LOAD);
  if (first == nullptr) return "";
  const Elf64_Ehdr header = HeaderOf(*program_);
  const std::uint64_t words[]{
      AT_PHDR,   program_->bias + first->p_vaddr - first->p_offset + header.e_phoff,
      AT_PHENT,  header.e_phentsize,
      AT_PHNUM,  header.e_phnum,
      AT_PAGESZ, kPageSize,
      AT_BASE,   interpreter_ != nullptr ? interpreter_->bias : 0,
      AT_ENTRY,  entry(),
      AT_NULL,   0};
  return {reinterpret_cast<const char*>(words), sizeof words};
}

std::vector<Program::Library> Program::Libraries() const {
  std::vector<Library> libraries;
  const Elf64_Phdr* dynamic = SegmentOf(program_, PT_DYNAMIC);
  std::uint64_t link = 0;
  for (std::uint64_t at = 0; dynamic != nullptr && at < dynamic->p_memsz; at += sizeof(Elf64_Dyn)) {
    const auto entry = tracee_.Load(TraceePtr<Elf64_Dyn>{program_->bias + dynamic->p_vaddr + at});
    if (!entry || entry->d_tag == DT_NULL) break;
    if (entry->d_tag != DT_DEBUG) continue;
    link = tracee_.Load(TraceePtr<std::uint64_t>{entry->d_un.d_ptr + offsetof(r_debug, r_map)})
               .value_or(0);
  }
  const auto modules = tracee_.patcher().modules();
  while (libraries.size() < kMostLibraries) {
    const std::optional<link_map> map = tracee_.Load(TraceePtr<link_map>{link});
    if (!map) break;
    const auto found = std::ranges::find(modules, map->l_addr, &MappedModule::bias);
    libraries.push_back({link, map->l_addr, reinterpret_cast<std::uint64_t>(map->l_ld),
                         found != modules.end() ? &*found : nullptr});
    link = reinterpret_cast<std::uint64_t>(map->l_next);
  }
  return libraries;
}

std::string Program::LibraryList() const {
  const std::vector<Library> libraries = Libraries();
  std::string text = R"(<library-list-svr4 version="1.0")";
  text += libraries.empty() ? ">" : fmt::format(R"( main-lm="{:#x}">)", libraries[0].link);
  for (const auto& [link, bias, dynamic, mapping] : libraries) {
    if (mapping == nullptr || link == libraries[0].link) continue;
    text += fmt::format(
        R"(<library name="{}" lm="{:#x}" l_addr="{:#x}" l_ld="{:#x}" lmid="0x0"/>)",
        EscapeXml(mapping == interpreter_ ? interpreter_name_ : mapping->module->path()), link,
        bias, dynamic);
  }
  return text + "</library-list-svr4>";
}

std::shared_ptr<const Module> Program::FileNamed(std::string_view name) const {
  if (interpreter_ != nullptr && name == interpreter_name_) return interpreter_->module;
  for (const MappedModule& mapping : tracee_.patcher().modules()) {
    if (mapping.module->path() == name) return mapping.module;
  }
  return nullptr;
}

std::optional<std::uint64_t> Program::ThreadLocalModule(std::uint64_t link) const {
  if (link == 0) return 1;  // A static program.
  std::uint64_t number = 0;
  for (const Library& library : Libraries()) {
    const Elf64_Phdr* segment = SegmentOf(library.mapping, PT_TLS);
    if (segment != nullptr && segment->p_memsz > 0) ++number;
    if (library.link == link) return number;
  }
  return std::nullopt;
}

}  // namespace samerun
