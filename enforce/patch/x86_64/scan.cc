#include "enforce/patch/x86_64/scan.h"

#include <emmintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "enforce/patch/x86_64/instruction.h"

namespace samerun {
namespace {

using Block = std::uint8_t __attribute__((vector_size(16)));

Block Load(const std::byte* bytes) {
  Block block;
  std::memcpy(&block, bytes, sizeof block);
  return block;
}

// Calls `found(index)` wherever `matches` holds for a byte and the two after it. The hits of four
// blocks share a mask, since the CPU cannot foresee whether a mask has any.
void Scan(std::span<const std::byte> bytes, auto matches, auto found) {
  constexpr std::size_t kStride = 4 * sizeof(Block);
  std::array<std::byte, kStride + 2> tail{};
  for (std::size_t index = 0; index < bytes.size(); index += kStride) {
    const std::byte* start = &bytes[index];
    if (bytes.size() - index < tail.size()) {
      tail = {};
      std::ranges::copy(bytes.subspan(index), tail.begin());
      start = tail.data();
    }
    std::uint64_t mask = 0;
#pragma GCC unroll 4
    for (std::size_t at = 0; at < kStride; at += sizeof(Block)) {
      const auto hits = matches(Load(start + at), Load(start + at + 1), Load(start + at + 2));
      mask |= static_cast<std::uint64_t>(_mm_movemask_epi8(std::bit_cast<__m128i>(hits))) << at;
    }
    for (; mask != 0; mask &= mask - 1) found(index + std::countr_zero(mask));
  }
}

}  // namespace

std::vector<std::uint64_t> FindSiteOpcodes(const Region& code) {
  std::vector<std::uint64_t> opcodes;
  Scan(
      code.bytes,
      [](Block a, Block b, Block c) {
        const auto escaped = (b == 0x31) | (b == 0xa2) | ((b == 0x01) & (c == 0xf9)) |
                             ((b == 0xc7) & ((c & 0xf0) == 0xf0));
        return ((a == 0x0f) & escaped) | ((a == 0xf3) & (b == 0x90));
      },
      [&](std::size_t index) {
        const bool pause = code.bytes[index] == std::byte{0xf3};  // That byte is a prefix.
        opcodes.push_back(code.start + index + (pause ? 1 : 0));
      });
  return opcodes;
}

std::vector<std::size_t> FindLockBytes(const Region& code) {
  std::vector<std::size_t> indexes;
  Scan(
      code.bytes,
      [](Block a, Block b, Block) { return (b == 0xf0) | (((b & 0xfe) == 0x86) & (a != 0x0f)); },
      [&](std::size_t index) { indexes.push_back(index + 1); });
  return indexes;
}

std::vector<bool> FindFarTargets(std::span<const Region> code, const Region& into) {
  std::vector<bool> targets(into.bytes.size());
  for (const Region& region : code) {
    Scan(
        region.bytes,
        [](Block a, Block b, Block) {
          return ((b & 0xfe) == 0xe8) | ((a == 0x0f) & ((b & 0xf0) == 0x80));
        },
        [&](std::size_t index) {
          std::int32_t distance = 0;
          const std::size_t end = index + 2 + sizeof distance;
          if (end > region.bytes.size()) return;
          std::memcpy(&distance, &region.bytes[index + 2], sizeof distance);
          const std::uint64_t target = region.start + end + distance;
          if (into.Holds(target)) targets[target - into.start] = true;
        });
  }
  return targets;
}

std::vector<std::uint64_t> FindShortBranches(const Region& code, std::uint64_t start,
                                             std::uint64_t end) {
  std::vector<std::uint64_t> branches;
  const std::uint64_t last = std::min(end + kShortReach, code.end() - 1);
  for (auto at = start - std::min(kShortReach, start - code.start); at < last; ++at) {
    const auto opcode = std::to_integer<int>(code.bytes[at - code.start]);
    if (opcode != 0xeb && (opcode & 0xf0) != 0x70 && (opcode & 0xfc) != 0xe0) continue;
    const std::uint64_t target =
        at + kShortJumpSize + static_cast<std::int8_t>(code.bytes[at + 1 - code.start]);
    if (start <= target && target < end) branches.push_back(at);
  }
  return branches;
}

}  // namespace samerun
