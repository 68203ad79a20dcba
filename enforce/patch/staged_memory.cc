#include "enforce/patch/staged_memory.h"

#include <algorithm>

namespace samerun {

StagedMemory::Page& StagedMemory::PageAt(std::uint64_t address) {
  const auto [entry, added] = pages_.try_emplace(address - address % kCodePageSize);
  if (added) entry->second.readable = memory_.Read(entry->first, entry->second.bytes);
  return entry->second;
}

std::vector<std::byte> StagedMemory::Read(std::uint64_t address, std::size_t size) {
  std::vector<std::byte> bytes;
  bytes.reserve(size);
  while (bytes.size() < size) {
    const std::uint64_t at = address + bytes.size();
    const Page& page = PageAt(at);
    if (!page.readable) break;
    auto part = std::span(page.bytes).subspan(at % kCodePageSize);
    part = part.first(std::min(part.size(), size - bytes.size()));
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  return bytes;
}

void StagedMemory::Write(std::uint64_t address, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    Page& page = PageAt(address);
    const std::size_t start = address % kCodePageSize;
    const auto part = bytes.first(std::min(bytes.size(), kCodePageSize - start));
    std::ranges::copy(part, &page.bytes[start]);
    page.changed_start = std::min(page.changed_start, start);
    page.changed_end = std::max(page.changed_end, start + part.size());
    address += part.size();
    bytes = bytes.subspan(part.size());
  }
}

bool StagedMemory::Commit(CodeMemory& memory) {
  bool written = true;
  for (const auto& [address, page] : pages_) {
    if (page.changed_end == 0) continue;
    const auto changed = std::span(page.bytes).first(page.changed_end).subspan(page.changed_start);
    if (!page.readable || !memory.Write(address + page.changed_start, changed)) written = false;
  }
  pages_.clear();
  return written;
}

}  // namespace samerun
