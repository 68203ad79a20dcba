#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace samerun {

// Reads a number and a unit (us, ms, s, m, h, d), such as "90s" or "1.5h". Throws UserError.
std::chrono::nanoseconds ParseDuration(std::string_view text);

// Reads a size in bytes, such as "500MB" or "2GiB". Empty if the text is none.
std::optional<std::uint64_t> ParseSize(std::string_view text);

}  // namespace samerun
