#pragma once

#include <cstdint>
#include <vector>

#include "enforce/patch/module.h"

namespace samerun {

// The offsets of all locked instructions, in order. It is too slow for large programs, and is meant
// for a C library.
std::vector<std::uint64_t> FindAtomics(const Module& module);

}  // namespace samerun
