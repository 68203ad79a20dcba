#include "enforce/patch/x86_64/lock_scan.h"

#include <algorithm>
#include <string_view>

#include "enforce/patch/x86_64/code_map.h"
#include "enforce/patch/x86_64/scan.h"

namespace samerun {
namespace {

constexpr std::byte kLock{0xf0};
constexpr std::size_t kLongestHead = 5;  // Two prefixes, two bytes of opcode and the ModRM byte.

bool IsOneOf(std::byte byte, std::string_view bytes) {
  return bytes.find(static_cast<char>(byte)) != std::string_view::npos;
}

bool NamesMemory(std::byte modrm) { return modrm < std::byte{0xc0}; }

// xchg with a memory operand needs no prefix.
bool IsExchange(std::span<const std::byte> code) {
  return (code[0] & std::byte{0xfe}) == std::byte{0x86} && NamesMemory(code[1]);
}

// Where the opcode is, if a wanted instruction may have its first telling byte at `at`.
std::optional<std::size_t> OpcodeFor(std::span<const std::byte> code, std::size_t at) {
  using namespace std::string_view_literals;
  constexpr std::string_view kLockable =
      "\x00\x01\x08\x09\x20\x21\x28\x29\x30\x31\x80\x81\x83\xfe\xff"sv;
  constexpr std::string_view kLockableEscaped = "\xab\xb0\xb1\xb3\xba\xbb\xc0\xc1\xc7";
  if (code[at] != kLock) return IsExchange(code.subspan(at)) ? std::optional(at) : std::nullopt;
  at += (code[at + 1] & std::byte{0xf0}) == std::byte{0x40} ? 2 : 1;  // Past a REX prefix.
  const bool escaped = code[at] == std::byte{0x0f};
  const auto rest = code.subspan(escaped ? at + 1 : at);
  if (!IsOneOf(rest[0], escaped ? kLockableEscaped : kLockable) || !NamesMemory(rest[1])) {
    return std::nullopt;
  }
  return at;
}

}  // namespace

std::vector<std::uint64_t> FindAtomics(const Module& module) {
  std::vector<std::uint64_t> offsets;
  // Every start scans the C library, which is known to keep no tables among its instructions.
  const auto find = module.elf().DynamicString(DT_SONAME).starts_with("libc.so")
                        ? &CodeMap::CompiledInstructionWithOpcodeAt
                        : &CodeMap::InstructionWithOpcodeAt;
  for (const Region& region : module.elf().code()) {
    for (const std::size_t at : FindLockBytes(region)) {
      if (at + kLongestHead > region.bytes.size()) break;
      const std::optional<std::size_t> opcode = OpcodeFor(region.bytes, at);
      const auto instruction =
          opcode ? (module.code().*find)(region.start + *opcode) : std::nullopt;
      if (!instruction) continue;
      const auto code = region.bytes.subspan(instruction->address - region.start);
      if (IsExchange(code.subspan(instruction->prefixes)) ||
          std::ranges::count(code.first(instruction->prefixes), kLock) > 0) {
        offsets.push_back(instruction->address);
      }
    }
  }
  return offsets;
}

}  // namespace samerun
