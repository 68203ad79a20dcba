#include "supervisor/trace/memory_hash.h"

#include <sys/mman.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "enforce/shared/layout.h"

namespace samerun {

void ForEachUsedPage(const Tracee& tracee, const MapsEntry& mapping, const PageVisitor& visit) {
  constexpr std::uint64_t kPresentOrSwapped = 3UL << 62;
  constexpr std::size_t kPagesPerLook = 8192;
  constexpr std::size_t kPagesPerRead = 64;
  std::vector<std::uint64_t> entries;
  thread_local std::vector<std::byte> buffer(kPagesPerRead * kPageSize);
  for (std::uint64_t base = mapping.start; base < mapping.end; base += kPagesPerLook * kPageSize) {
    entries.assign(std::min(kPagesPerLook, (mapping.end - base) / kPageSize), kPresentOrSwapped);
    if (mapping.inode == 0) tracee.ReadPagemap(base, entries);
    for (std::size_t first = 0, count = 0; first < entries.size(); first += std::max(count, 1UL)) {
      count = 0;
      while (count < kPagesPerRead && first + count < entries.size() &&
             (entries[first + count] & kPresentOrSwapped) != 0) {
        ++count;
      }
      if (count == 0) continue;
      const std::span pages(buffer.data(), count * kPageSize);
      tracee.ReadPages(base + first * kPageSize, pages);
      for (std::size_t i = 0; i < count; ++i) {
        visit(base + (first + i) * kPageSize, pages.subspan(i * kPageSize, kPageSize));
      }
    }
  }
}

bool IsZeros(std::span<const std::byte> page) {
  static constexpr std::array<std::byte, kPageSize> kZeros{};
  return std::memcmp(page.data(), kZeros.data(), kPageSize) == 0;
}

bool IsGuestData(const MapsEntry& mapping) {
  return (mapping.protection & PROT_WRITE) != 0 && !InAgent(mapping.start);
}

std::uint64_t HashMemory(const Tracee& tracee, const std::vector<MapsEntry>& mappings) {
  std::uint64_t sum = 0;
  std::array<std::byte, kPageSize> unpatched{};
  for (const MapsEntry& mapping : mappings) {
    if (!IsGuestData(mapping)) continue;
    ForEachUsedPage(tracee, mapping, [&](std::uint64_t address, std::span<const std::byte> page) {
      if ((mapping.protection & PROT_EXEC) != 0) {
        std::ranges::copy(page, unpatched.begin());
        tracee.patcher().Unpatch(address, unpatched);
        page = unpatched;
      }
      if (IsZeros(page)) return;
      sum += Mix(address, XXH3_64bits(page.data(), page.size()));
    });
  }
  return sum;
}

}  // namespace samerun
