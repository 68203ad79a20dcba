#include "enforce/runtime/code_map.h"

#include <sys/mman.h>

#include <algorithm>

#include "enforce/runtime/mappings.h"

namespace samerun::agent {
namespace {

FixedVector<ModuleInfo, 4096> modules;
ModuleInfo recent;
FixedVector<std::uint64_t, 256> arenas;

// Trampolines must be within a 32-bit jump of the code that uses them.
void EnsureArenaNear(std::uint64_t start, std::uint64_t end) {
  constexpr std::uint64_t kReach = 2000 * kMiB;
  const auto reaches = [=](std::uint64_t arena) {
    return std::max(end, arena + kArenaSize) - std::min(start, arena) < kReach;
  };
  if (std::ranges::any_of(arenas, reaches)) return;
  // Far from the module, where neither the heap nor the next mappings will want the room.
  const std::uint64_t base = start / kArenaSize * kArenaSize;
  for (std::uint64_t distance = 1280 * kMiB; distance > 0; distance -= kArenaSize) {
    for (const std::uint64_t arena : {base - distance, base + distance}) {
      if (arena - kArenaSize > 0x7fff'e000'0000 || !reaches(arena)) continue;
      constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
      if (Failed(MapAnonymous(
              MakeCall(SYS_mmap, arena, kArenaSize, PROT_READ | PROT_EXEC, kFlags, -1, 0)))) {
        continue;
      }
      arenas.PushBack(arena);
      Ask(Request::kAddArena, arena);
      return;
    }
  }
}

}  // namespace

Site SiteAt(std::uint64_t address) {
  const auto holds = [address](const ModuleInfo& module) {
    return address - module.start < module.end - module.start;
  };
  if (!holds(recent)) {
    const ModuleInfo* found = std::ranges::find_if(modules, holds);
    if (found == modules.end()) return {};
    recent = *found;
  }
  return {recent.id, address - recent.bias};
}

bool InTrampoline(std::uint64_t address) {
  return InAgent(address) || std::ranges::any_of(arenas, [=](std::uint64_t arena) {
           return address - arena < kArenaSize;
         });
}

void NoteCodeMapped(std::uint32_t file, std::uint64_t start, std::uint64_t end,
                    std::uint64_t offset) {
  EnsureArenaNear(start, end);
  if (Ask(Request::kCodeMapped, file, start, end, offset) != 0) {
    modules.PushBack(control.module);
  } else {
    NoteGeneratedCode();
  }
}

void NoteGeneratedCode() {
  if (Journaling()) TrapCycleCounter();
}

void NoteUnmapped(std::uint64_t start, std::uint64_t end) {
  const std::uint32_t before = modules.size();
  modules.EraseIf(
      [=](const ModuleInfo& module) { return module.start >= start && module.end <= end; });
  if (modules.size() == before) return;
  recent = {};
  Ask(Request::kCodeUnmapped, start, end);
}

}  // namespace samerun::agent
