#pragma once

#include <cstdint>
#include <string>

namespace samerun {

// "1 schedule", "2 schedules".
inline std::string Counted(std::uint64_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace samerun
