#pragma once

#include <cstdint>

#include "enforce/x86_64/frame.h"

namespace samerun::agent {

// A digest of the site that a thread is at and of its nearest callers, the same at any address.
// Programs lock through wrappers, so the site alone says little about what comes next.
std::uint64_t DigestOfCallers(const Frame& frame, const SiteDescriptor& site);

}  // namespace samerun::agent
