// A short list of cells for each 8-byte word of the guest's memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "racemem/execution.h"
#include "racemem/huge_pages.h"

namespace samerun {

inline constexpr std::uint64_t kWordSize = 8;

// Calls `visit(word, mask)` for each word of a range. A mask has a bit for each byte.
template <typename Visit>
void ForEachWord(Location start, std::uint64_t size, Visit visit) {
  while (size > 0) {
    const std::uint64_t skipped = start % kWordSize;
    const std::uint64_t count = std::min(size, kWordSize - skipped);
    visit(start - skipped, static_cast<std::uint8_t>(((1U << count) - 1) << skipped));
    start += count;
    size -= count;
  }
}

// A Cell has the field `mask`. The cells of a word lie side by side, since a walk over them would
// otherwise miss the cache at each.
template <typename Cell>
class Shadow {
 public:
  struct List {
    std::uint32_t first = 0;
    std::uint32_t size : 26 = 0;
    std::uint32_t order : 5 = 0;  // Unless it is empty, it has room for two to this power.
    bool flagged : 1 = false;     // For the user to set. It lasts until Clear empties the list.
  };

  // It stays where it is.
  List& At(Location word) {
    Recent& recent = recent_[word / kPageSize % kRecent];
    if (recent.page == nullptr || recent.number != word / kPageSize) {
      recent = {word / kPageSize, &PageAt(word / kPageSize)};
    }
    return (*recent.page)[word % kPageSize / kWordSize];
  }
  // Oldest first, and valid until the next Push to any list.
  std::span<Cell> CellsOf(const List& list) { return {cells_.data() + list.first, list.size}; }

  Cell& Push(List& list, const Cell& cell) {
    if (list.size == 0) {
      list = {Take(0), 0, 0, list.flagged};
    } else if (list.size == 1U << list.order) {
      const std::uint32_t first = Take(list.order + 1);
      std::ranges::copy(CellsOf(list), &cells_[first]);
      free_[list.order].push_back(std::exchange(list.first, first));
      ++list.order;
    }
    return cells_[list.first + list.size++] = cell;
  }

  // Removes the cells whose masks have become empty.
  void Prune(List& list) {
    if (list.size == 0) return;
    const std::span<Cell> cells = CellsOf(list);
    list.size = std::remove_if(cells.begin(), cells.end(),
                               [](const Cell& cell) { return cell.mask == 0; }) -
                cells.begin();
    if (list.size == 0) free_[list.order].push_back(list.first);
  }

  // Calls `dropped` for each cell that goes.
  template <typename Dropped>
  void Clear(Location start, std::uint64_t size, Dropped dropped) {
    for (auto page = pages_.lower_bound(start / kPageSize);
         page != pages_.end() && page->first * kPageSize < start + size; ++page) {
      const Location from = std::max(start, page->first * kPageSize);
      const Location to = std::min(start + size, (page->first + 1) * kPageSize);
      ForEachWord(from, to - from, [&](Location word, std::uint8_t mask) {
        List& list = (*page->second)[word % kPageSize / kWordSize];
        for (Cell& cell : CellsOf(list)) {
          cell.mask &= ~mask;
          if (cell.mask == 0) dropped(cell);
        }
        Prune(list);
        if (list.size == 0) list = {};
      });
    }
  }

 private:
  using Page = std::array<List, kPageSize / kWordSize>;
  static constexpr std::size_t kRecent = 16384;
  static constexpr std::size_t kPagesPerChunk = HugePageAllocator<Page>::kHugePage / sizeof(Page);
  struct Recent {
    std::uint64_t number = 0;
    Page* page = nullptr;
  };

  Page& PageAt(std::uint64_t number) {
    Page*& page = pages_[number];
    if (page != nullptr) return *page;
    if (chunks_.empty() || chunks_.back().size() == kPagesPerChunk) {
      chunks_.emplace_back().reserve(kPagesPerChunk);
    }
    return *(page = &chunks_.back().emplace_back());
  }

  // Finds room for a list of that order.
  std::uint32_t Take(unsigned order) {
    std::vector<std::uint32_t>& free = free_[order];
    const std::uint32_t first = free.empty() ? cells_.size() : free.back();
    if (free.empty()) {
      cells_.resize(cells_.size() + (std::size_t{1} << order));
    } else {
      free.pop_back();
    }
    return first;
  }

  std::map<std::uint64_t, Page*> pages_;
  std::vector<HugeVector<Page>> chunks_;
  std::vector<Recent> recent_{kRecent};
  HugeVector<Cell> cells_;
  std::array<std::vector<std::uint32_t>, 32> free_;  // By order.
};

}  // namespace samerun
