#include "enforce/patch/x86_64/lock_scan.h"

#include <algorithm>

#include "enforce/patch/x86_64/code_map.h"

namespace samerun {
namespace {

bool IsAtomic(const Instruction& instruction, std::span<const std::byte> bytes) {
  const auto prefixes = bytes.first(instruction.prefixes);
  if (std::ranges::count(prefixes, std::byte{0xf0}) > 0) return true;
  // xchg with a memory operand needs no prefix.
  const auto rest = bytes.first(instruction.length).subspan(instruction.prefixes);
  return rest.size() >= 2 && (rest[0] & std::byte{0xfe}) == std::byte{0x86} &&
         rest[1] < std::byte{0xc0};
}

}  // namespace

std::vector<FoundSite> FindAtomicsAndSyscalls(const Module& module) {
  std::vector<FoundSite> sites;
  for (const Region& region : module.elf().code()) {
    for (std::uint64_t offset = region.start; offset < region.end();) {
      const auto bytes = region.bytes.subspan(offset - region.start);
      const std::optional<Instruction> instruction = Decode(bytes, offset);
      const bool is_syscall = instruction && instruction->flow == Flow::kSyscall;
      if ((is_syscall || (instruction && IsAtomic(*instruction, bytes))) &&
          module.code().InstructionWithOpcodeAt(offset + instruction->prefixes)) {
        sites.push_back({offset, is_syscall ? SiteKind::kSyscall : SiteKind::kAtomic, 0});
      }
      offset += instruction ? instruction->length : 1;
    }
  }
  return sites;
}

}  // namespace samerun
