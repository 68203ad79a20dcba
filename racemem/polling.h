#pragma once

#include <cstdint>

#include "enforce/patch/module.h"

namespace samerun {

// Whether the load at `offset` waits for a flag: it decides when a short loop ends that neither
// counts nor stores, or is the copy of such a load that the compiler put before the loop.
bool IsPollingLoad(const Module& module, std::uint64_t offset);

}  // namespace samerun
