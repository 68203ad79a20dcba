#include "cli/duration.h"

#include <array>
#include <charconv>
#include <utility>

#include "schedstore/support/error.h"

namespace samerun {

std::chrono::nanoseconds ParseDuration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits{
      {{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}, {"d", 86400e9}}};
  constexpr double kLongest = 3650 * 86400e9;
  double count = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, count, std::chars_format::fixed);
  for (const auto& [unit, nanoseconds] : kUnits) {
    const double total = count * nanoseconds;
    if (error == std::errc{} && std::string_view(rest, end) == unit && total >= 0 &&
        total <= kLongest) {
      return std::chrono::nanoseconds(static_cast<std::int64_t>(total));
    }
  }
  throw UserError(Cause{"'" + std::string(text) + "' is not a duration of up to ten years"},
                  Remedy{"write a number and a unit, such as 500ms, 90s, 5m or 2h"});
}

}  // namespace samerun
