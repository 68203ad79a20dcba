// A short list of cells for each 8-byte word of the guest's memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "racemem/execution.h"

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

// A Cell has the fields `next` and `mask`.
template <typename Cell>
class Shadow {
 public:
  using Index = std::uint32_t;  // 0 ends a list.

  // The head of the word's list.
  Index& At(Location word) {
    Recent& recent = recent_[word / kPageSize % kRecent];
    if (recent.page == nullptr || recent.number != word / kPageSize) {
      recent = {word / kPageSize, &pages_[word / kPageSize]};
    }
    return (*recent.page)[word % kPageSize / kWordSize];
  }
  // Until the next Push.
  Cell& operator[](Index index) { return cells_[index]; }

  void Push(Index& head, Cell cell) {
    Index index = free_;
    if (index != 0) {
      free_ = cells_[index].next;
    } else {
      index = cells_.size();
      cells_.emplace_back();
    }
    cell.next = head;
    cells_[index] = cell;
    head = index;
  }

  // Removes the cell that `link` leads to.
  void Remove(Index& link) {
    const Index index = link;
    link = cells_[index].next;
    cells_[index].next = free_;
    free_ = index;
  }

  // Calls `dropped` for each cell that goes.
  template <typename Dropped>
  void Clear(Location start, std::uint64_t size, Dropped dropped) {
    for (auto page = pages_.lower_bound(start / kPageSize);
         page != pages_.end() && page->first * kPageSize < start + size; ++page) {
      const Location from = std::max(start, page->first * kPageSize);
      const Location to = std::min(start + size, (page->first + 1) * kPageSize);
      ForEachWord(from, to - from, [&](Location word, std::uint8_t mask) {
        for (Index* link = &page->second[word % kPageSize / kWordSize]; *link != 0;) {
          Cell& cell = cells_[*link];
          cell.mask &= ~mask;
          if (cell.mask != 0) {
            link = &cell.next;
            continue;
          }
          dropped(cell);
          Remove(*link);
        }
      });
    }
  }

 private:
  using Page = std::array<Index, kPageSize / kWordSize>;
  static constexpr std::size_t kRecent = 16384;
  struct Recent {
    std::uint64_t number = 0;
    Page* page = nullptr;
  };

  std::map<std::uint64_t, Page> pages_;
  std::vector<Recent> recent_{kRecent};
  std::vector<Cell> cells_{1};
  Index free_ = 0;
};

}  // namespace samerun
