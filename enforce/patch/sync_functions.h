#pragma once

#include <vector>

#include "enforce/patch/elf_image.h"
#include "enforce/patch/module.h"

namespace samerun {

// A kSyncCall site at each synchronization function, each address once. None unless the file is or
// contains a libc: an interposer passes its calls on, and they would count twice.
std::vector<FoundSite> FindSyncFunctions(const ElfImage& elf);

}  // namespace samerun
