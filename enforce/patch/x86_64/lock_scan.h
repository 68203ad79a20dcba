#pragma once

#include <cstdint>
#include <vector>

#include "enforce/patch/module.h"

namespace samerun {

// The offsets of all locked instructions, in order. It takes milliseconds for each megabyte of
// code.
std::vector<std::uint64_t> FindAtomics(const Module& module);

}  // namespace samerun
