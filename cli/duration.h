#pragma once

#include <chrono>
#include <string_view>

namespace samerun {

// Reads a number and a unit (us, ms, s, m, h, d), such as "90s" or "1.5h". Throws UserError.
std::chrono::nanoseconds ParseDuration(std::string_view text);

}  // namespace samerun
