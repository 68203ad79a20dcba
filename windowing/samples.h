// Chooses the windows of a server's run that stand for all of it.
#pragma once

#include <cstdint>
#include <vector>

#include "windowing/matcher.h"

namespace samerun {

inline constexpr std::uint64_t kWindowsPerSample = 32;

// `matcher` has learned all paths in a run of so many windows. The samples are the start-up, the
// end, the first use of each path, and ever rarer ones in between, for threads that serve nobody.
// Returns in order the windows at which a sample ends, and the next begins. It is empty if all
// count, as they do for a program that serves no clients.
std::vector<std::uint64_t> SampleEdges(const Matcher& matcher, std::uint64_t windows);

}  // namespace samerun
