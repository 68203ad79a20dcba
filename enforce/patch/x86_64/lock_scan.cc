#include "enforce/patch/x86_64/lock_scan.h"

#include <algorithm>
#include <string_view>

#include "enforce/patch/x86_64/code_map.h"

namespace samerun {
namespace {

constexpr std::byte kLock{0xf0};

bool IsSyscall(std::span<const std::byte> code) {
  return code[0] == std::byte{0x0f} && code[1] == std::byte{0x05};
}

// xchg with a memory operand needs no prefix.
bool IsExchange(std::span<const std::byte> code) {
  return (code[0] & std::byte{0xfe}) == std::byte{0x86} && code[1] < std::byte{0xc0};
}

// Where the opcode is, if a wanted instruction may have its first telling byte at `at`.
std::optional<std::size_t> OpcodeFor(std::span<const std::byte> code, std::size_t at) {
  using namespace std::string_view_literals;
  constexpr std::string_view kLockable =
      "\x00\x01\x08\x09\x0f\x20\x21\x28\x29\x30\x31\x80\x81\x83\xfe\xff"sv;
  if (code[at] != kLock) {
    const bool ends_a_branch = code[at - 1] == std::byte{0x0f};
    if (IsSyscall(code.subspan(at)) || (IsExchange(code.subspan(at)) && !ends_a_branch)) return at;
    return std::nullopt;
  }
  at += (code[at + 1] & std::byte{0xf0}) == std::byte{0x40} ? 2 : 1;  // Past a REX prefix.
  if (kLockable.find(static_cast<char>(code[at])) == std::string_view::npos) return std::nullopt;
  return at;
}

}  // namespace

std::vector<FoundSite> FindAtomicsAndSyscalls(const Module& module) {
  std::vector<FoundSite> sites;
  for (const Region& region : module.elf().code()) {
    for (std::size_t at = 1; at + 3 < region.bytes.size(); ++at) {
      const std::optional<std::size_t> opcode = OpcodeFor(region.bytes, at);
      const auto instruction =
          opcode ? module.code().InstructionWithOpcodeAt(region.start + *opcode) : std::nullopt;
      if (!instruction) continue;
      const auto code = region.bytes.subspan(instruction->address - region.start);
      if (instruction->flow == Flow::kSyscall) {
        sites.push_back({instruction->address, SiteKind::kSyscall, 0});
      } else if (IsExchange(code.subspan(instruction->prefixes)) ||
                 std::ranges::count(code.first(instruction->prefixes), kLock) > 0) {
        sites.push_back({instruction->address, SiteKind::kAtomic, 0});
      }
    }
  }
  return sites;
}

}  // namespace samerun
