#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "enforce/patch/code_memory.h"
#include "enforce/patch/module.h"

namespace samerun {

// A guest thread's stack: `pc`, then return addresses, for as far as it can be followed. Uses the
// modules' unwind tables, and frame pointers where there are none. `registers` are numbered as in
// the encoding. For a thread in a trampoline, pass the guest address that its pc stands for.
std::vector<std::uint64_t> Unwind(const CodeMemory& memory, std::span<const MappedModule> modules,
                                  const std::array<std::uint64_t, 16>& registers, std::uint64_t pc,
                                  std::size_t max_frames = 64);

}  // namespace samerun
