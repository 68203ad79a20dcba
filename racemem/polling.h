#pragma once

#include <cstdint>

#include "enforce/patch/module.h"

namespace samerun {

// Whether the load at `offset` waits for a flag: it decides when a short loop ends that stores
// nothing, and that pauses or does not count. The compiler may have put a copy of such a load
// before the loop.
bool IsPollingLoad(const Module& module, std::uint64_t offset);

}  // namespace samerun
