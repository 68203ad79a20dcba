// An ELF file that a guest has mapped. Offsets are the file's virtual addresses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "enforce/patch/x86_64/site_abi.h"
#include "schedstore/format/schedule.h"

namespace samerun {

class CodeMap;
class ElfImage;
class FrameTable;

struct FoundSite {
  std::uint64_t offset;
  SiteKind kind;
  std::uint32_t tag;
};

// Immutable, so processes and threads may share it.
class Module : public std::enable_shared_from_this<Module> {
 public:
  // Maps the file and does not keep `fd`. Null unless it is an x86-64 ELF file.
  static std::shared_ptr<const Module> Open(int fd, std::string path);
  static std::shared_ptr<const Module> Open(const std::string& path);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  ModuleId id() const;
  // In hex. A hash of the content if the file has none.
  const std::string& build_id() const;
  const std::string& path() const;
  std::span<const std::byte> bytes() const;

  // The load bias (address = bias + offset), given an executable mapping of `file_offset` at
  // `address`. Empty if no executable segment covers it.
  std::optional<std::uint64_t> BiasOf(std::uint64_t address, std::uint64_t file_offset) const;

  // The sites that cannot trap, and so must be planted before the code runs. Sorted by offset.
  const std::vector<FoundSite>& Sites() const;

  const ElfImage& elf() const;
  const FrameTable& frames() const;
  const CodeMap& code() const;

 private:
  struct Parts;
  explicit Module(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

// One executable mapping of a module.
struct MappedModule {
  std::shared_ptr<const Module> module;
  std::uint64_t start, end, bias;
};

// The mapping that holds `address`, or null.
const MappedModule* FindMapping(std::span<const MappedModule> mappings, std::uint64_t address);

// What Module::build_id() gives for this file. Empty if it is unreadable or not a module.
std::string ReadBuildId(const std::string& path);

}  // namespace samerun
