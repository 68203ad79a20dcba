#pragma once

#include <vector>

#include "enforce/patch/module.h"

namespace samerun {

// Every locked instruction, as kAtomic, and every syscall. It is too slow for large programs, and
// is meant for a C library.
std::vector<FoundSite> FindAtomicsAndSyscalls(const Module& module);

}  // namespace samerun
