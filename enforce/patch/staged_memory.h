// Gathers the patcher's many small reads and writes into one of each per page.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "enforce/patch/code_memory.h"
#include "enforce/patch/x86_64/instruction.h"

namespace samerun {

class StagedMemory {
 public:
  explicit StagedMemory(const CodeMemory& memory) : memory_(memory) {}

  // Sees staged writes. Shorter than `size` if readable memory ends before that.
  std::vector<std::byte> Read(std::uint64_t address, std::size_t size);
  void Write(std::uint64_t address, std::span<const std::byte> bytes);
  // False if any write was lost.
  [[nodiscard]] bool Commit(CodeMemory& memory);

 private:
  struct Page {
    std::array<std::byte, kCodePageSize> bytes;
    bool readable = false;
    std::size_t changed_start = kCodePageSize;
    std::size_t changed_end = 0;
  };
  Page& PageAt(std::uint64_t address);

  const CodeMemory& memory_;
  std::map<std::uint64_t, Page> pages_;
};

}  // namespace samerun
