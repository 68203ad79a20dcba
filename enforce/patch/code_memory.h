#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace samerun {

// A guest's address space. Writes ignore page protection, as those to /proc/PID/mem do.
class CodeMemory {
 public:
  virtual ~CodeMemory() = default;
  // Both are false unless all of the bytes were transferred.
  virtual bool Read(std::uint64_t address, std::span<std::byte> bytes) const = 0;
  virtual bool Write(std::uint64_t address, std::span<const std::byte> bytes) = 0;
};

}  // namespace samerun
