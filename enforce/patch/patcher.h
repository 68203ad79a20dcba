// Plants sites in the code of one guest address space.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "enforce/patch/code_memory.h"
#include "enforce/patch/module.h"
#include "enforce/patch/site_request.h"

namespace samerun {

class Patcher {
 public:
  enum class Planted : std::uint8_t { kJump, kTrap, kFailed };

  void AddArena(std::uint64_t start, std::uint64_t size);
  void AddModule(MappedModule mapping);
  void RemoveRange(std::uint64_t start, std::uint64_t end);
  const MappedModule* ModuleAt(std::uint64_t address) const;
  std::span<const MappedModule> modules() const;

  Planted Plant(CodeMemory& memory, const SiteRequest& request);
  void PlantAll(CodeMemory& memory, std::span<const SiteRequest> requests);
  bool CanJump(const CodeMemory& memory, std::uint64_t address) const;
  void Unplant(CodeMemory& memory, std::uint64_t address, SiteKind kind);
  std::uint64_t Detour(CodeMemory& memory, std::uint64_t address, SiteKind kind);

  std::optional<std::uint64_t> TrampolineAt(std::uint64_t address) const;
  bool InArena(std::uint64_t address) const;
  std::optional<std::uint64_t> GuestAddress(std::uint64_t trampoline_pc) const;
  void Unpatch(std::uint64_t address, std::span<std::byte> bytes) const;
  bool IsInterior(std::uint64_t address) const;
};

}  // namespace samerun
