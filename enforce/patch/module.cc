#include "enforce/patch/module.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <mutex>

#include "enforce/patch/elf_image.h"
#include "enforce/patch/frame_table.h"
#include "enforce/patch/sync_functions.h"
#include "enforce/patch/x86_64/code_map.h"
#include "enforce/patch/x86_64/scan.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {
namespace {

std::string Hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02x}", std::to_integer<int>(byte));
  return text;
}

std::string BuildIdOf(const ElfImage& elf) {
  if (const auto note = elf.BuildId(); !note.empty()) return Hex(note);
  const XXH128_hash_t hash = XXH3_128bits(elf.file().data(), elf.file().size());
  return Hex(std::as_bytes(std::span(&hash, 1)));
}

}  // namespace

struct Module::Parts {
  Parts(ElfImage image, std::string file_path)
      : path(std::move(file_path)), elf(std::move(image)) {}

  std::string path;
  ElfImage elf;
  std::string build_id = BuildIdOf(elf);
  ModuleId id{std::max<std::uint64_t>(XXH3_64bits(build_id.data(), build_id.size()), 1)};
  FrameTable frames{elf};
  CodeMap code{elf, frames};
  std::once_flag scanned;
  std::vector<FoundSite> sites;
};

std::shared_ptr<const Module> Module::Open(int fd, std::string path) {
  struct stat status {};
  if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return nullptr;
  const auto size = static_cast<std::size_t>(status.st_size);
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto elf = ElfImage::Parse({static_cast<const std::byte*>(mapping), size});
  if (!elf) {
    munmap(mapping, size);
    return nullptr;
  }
  return std::shared_ptr<const Module>(
      new Module(std::make_unique<Parts>(std::move(*elf), std::move(path))));
}

std::shared_ptr<const Module> Module::Open(const std::string& path) {
  return Open(UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)).get(), path);
}

Module::Module(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Module::~Module() { munmap(const_cast<std::byte*>(bytes().data()), bytes().size()); }

ModuleId Module::id() const { return parts_->id; }
const std::string& Module::build_id() const { return parts_->build_id; }
const std::string& Module::path() const { return parts_->path; }
std::span<const std::byte> Module::bytes() const { return parts_->elf.file(); }
const ElfImage& Module::elf() const { return parts_->elf; }
const FrameTable& Module::frames() const { return parts_->frames; }
const CodeMap& Module::code() const { return parts_->code; }

std::optional<std::uint64_t> Module::BiasOf(std::uint64_t address,
                                            std::uint64_t file_offset) const {
  for (const Elf64_Phdr& segment : elf().segments()) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 &&
        file_offset >= segment.p_offset - segment.p_offset % kCodePageSize &&
        file_offset < segment.p_offset + segment.p_filesz) {
      return address - (segment.p_vaddr - segment.p_offset + file_offset);
    }
  }
  return std::nullopt;
}

const std::vector<FoundSite>& Module::Sites() const {
  std::call_once(parts_->scanned, [this] {
    auto& sites = parts_->sites;
    sites = FindSyncFunctions(elf());
    for (const Region& region : elf().code()) {
      for (const std::uint64_t opcode : FindSiteOpcodes(region)) {
        const auto instruction = code().InstructionWithOpcodeAt(opcode);
        if (!instruction) continue;
        if (const auto effect = Recognize(elf().BytesFrom(instruction->address))) {
          sites.push_back({instruction->address, effect->kind, 0});
        }
      }
    }
    std::ranges::stable_sort(sites, {}, &FoundSite::offset);
  });
  return parts_->sites;
}

const MappedModule* FindMapping(std::span<const MappedModule> mappings, std::uint64_t address) {
  const auto found = std::ranges::find_if(mappings, [address](const MappedModule& mapping) {
    return mapping.start <= address && address < mapping.end;
  });
  return found == mappings.end() ? nullptr : &*found;
}

std::string ReadBuildId(const std::string& path) {
  const auto module = Module::Open(path);
  return module ? module->build_id() : "";
}

}  // namespace samerun
