// Function bounds and landing pads, from a module's .eh_frame.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "enforce/patch/elf_image.h"

namespace samerun {

struct FunctionBounds {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  // It begins inside a frame, as the cold part of another function does.
  bool fragment = false;
  std::uint64_t exception_table = 0;
};

class FrameTable {
 public:
  // A row of .eh_frame_hdr's search table. Both are relative to base().
  struct Row {
    std::int32_t start;
    std::int32_t description;
  };

  // Builds the search table if the file has none, as static executables do not.
  explicit FrameTable(const ElfImage& elf);

  std::uint64_t base() const { return base_; }
  std::span<const Row> rows() const { return rows_; }

  // The last function that starts at or before `offset`. It may end before it, too.
  std::optional<FunctionBounds> AtOrBefore(std::uint64_t offset) const;
  std::optional<std::uint64_t> NextStart(std::uint64_t offset) const;
  // Where exceptions enter the function. No value if its table is unreadable.
  std::optional<std::vector<std::uint64_t>> LandingPads(const FunctionBounds& function) const;

 private:
  bool ReadSearchTable();
  void BuildSearchTable();
  std::span<const Row>::iterator After(std::uint64_t offset) const;
  std::optional<FunctionBounds> ReadDescription(std::uint64_t offset) const;

  const ElfImage& elf_;
  std::uint64_t base_ = 0;
  std::vector<Row> built_;
  std::span<const Row> rows_;
};

}  // namespace samerun
