// An allocator for large tables that are used at random, where misses in the TLB would dominate.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>
#include <vector>

#include "enforce/shared/layout.h"

namespace samerun {

template <typename T>
struct HugePageAllocator {
  using value_type = T;
  static constexpr std::size_t kHugePage = 2 * kMiB;

  HugePageAllocator() = default;
  template <typename Other>
  explicit HugePageAllocator(const HugePageAllocator<Other>&) {}

  // NOLINTBEGIN(readability-identifier-naming): the standard library names these.
  T* allocate(std::size_t count) {
    void* memory = operator new(count * sizeof(T), AlignmentOf(count));
    if (count * sizeof(T) >= kHugePage) madvise(memory, count * sizeof(T), MADV_HUGEPAGE);
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, std::size_t count) { operator delete(memory, AlignmentOf(count)); }
  // NOLINTEND(readability-identifier-naming)

  static std::align_val_t AlignmentOf(std::size_t count) {
    return std::align_val_t{count * sizeof(T) >= kHugePage ? kHugePage : alignof(std::max_align_t)};
  }
  friend bool operator==(HugePageAllocator, HugePageAllocator) { return true; }
};

template <typename T>
using HugeVector = std::vector<T, HugePageAllocator<T>>;

}  // namespace samerun
