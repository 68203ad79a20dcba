// Copies of the used parts of huge, sparse files: the world, and a replay's shared regions.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "enforce/shared/layout.h"

namespace samerun {

// Offsets in a file: multiples of the page size.
struct FileRange {
  std::uint64_t start;
  std::uint64_t end;
};

// Visits the pages of `range` that are not all zeros, in order. Moves the file's position.
void ForEachDataPage(
    int fd, FileRange range,
    const std::function<void(std::uint64_t offset, std::span<const std::byte> page)>& visit);

class SparseImage {
 public:
  // All zeros.
  explicit SparseImage(FileRange range) : range_(range) {}
  // Pages that are the same in `similar`, which may be null, take no more memory.
  SparseImage(int fd, FileRange range, const SparseImage* similar = nullptr);

  // Makes the range of `fd` what it was, holes too.
  void WriteTo(int fd) const;

 private:
  using Page = std::array<std::byte, kPageSize>;

  FileRange range_;
  std::map<std::uint64_t, std::shared_ptr<const Page>> pages_;
};

}  // namespace samerun
