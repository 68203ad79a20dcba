#include "supervisor/snapshot/sparse_image.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "schedstore/support/error.h"
#include "supervisor/trace/memory_hash.h"

namespace samerun {

void ForEachDataPage(
    int fd, FileRange range,
    const std::function<void(std::uint64_t offset, std::span<const std::byte> page)>& visit) {
  std::vector<std::byte> buffer(32 * kPageSize);
  for (std::uint64_t at = range.start; at < range.end;) {
    const off_t data = lseek(fd, static_cast<off_t>(at), SEEK_DATA);
    if (data < 0) return;
    const std::uint64_t hole = CheckCall(lseek(fd, data, SEEK_HOLE), "lseek");
    for (at = data; at < std::min(hole, range.end); at += buffer.size()) {
      const std::size_t size =
          CheckCall(pread(fd, buffer.data(), std::min({buffer.size(), hole - at, range.end - at}),
                          static_cast<off_t>(at)),
                    "pread");
      std::memset(buffer.data() + size, 0, PageCeiling(size) - size);
      for (std::size_t offset = 0; offset < size; offset += kPageSize) {
        if (IsZeros(std::span(buffer).subspan(offset, kPageSize))) continue;
        visit(at + offset, std::span(buffer).subspan(offset, kPageSize));
      }
    }
    at = hole;
  }
}

SparseImage::SparseImage(int fd, FileRange range, const SparseImage* similar) : range_(range) {
  ForEachDataPage(fd, range, [&](std::uint64_t offset, std::span<const std::byte> bytes) {
    std::shared_ptr<const Page> page;
    if (similar != nullptr && similar->pages_.contains(offset)) page = similar->pages_.at(offset);
    if (page == nullptr || std::memcmp(page->data(), bytes.data(), kPageSize) != 0) {
      auto copy = std::make_shared<Page>();
      std::ranges::copy(bytes, copy->begin());
      page = std::move(copy);
    }
    pages_.emplace_hint(pages_.end(), offset, std::move(page));
  });
}

void SparseImage::WriteTo(int fd) const {
  const std::uint64_t size = CheckCall(lseek(fd, 0, SEEK_END), "lseek");
  std::uint64_t done = range_.start;
  const auto clear_up_to = [&](std::uint64_t end) {
    if (end <= done) return;
    CheckCall(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(done),
                        static_cast<off_t>(end - done)),
              "fallocate");
  };
  for (const auto& [offset, page] : pages_) {
    clear_up_to(offset);
    CheckCall(
        pwrite(fd, page->data(), std::min(kPageSize, size - offset), static_cast<off_t>(offset)),
        "cannot restore a snapshot");
    done = offset + kPageSize;
  }
  clear_up_to(range_.end);
}

}  // namespace samerun
