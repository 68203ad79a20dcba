#pragma once

#include <vector>

#include "enforce/patch/module.h"

namespace samerun {

// Every locked instruction, as kAtomic, and every syscall. This decodes all of the module's code,
// so it is meant for a C library.
std::vector<FoundSite> FindAtomicsAndSyscalls(const Module& module);

}  // namespace samerun
