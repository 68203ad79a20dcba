#include "cli/duration.h"

#include <charconv>
#include <initializer_list>
#include <utility>

#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

std::optional<double> ParseQuantity(
    std::string_view text, std::initializer_list<std::pair<std::string_view, double>> units,
    double most) {
  double count = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, count, std::chars_format::fixed);
  for (const auto& [unit, factor] : units) {
    const double total = count * factor;
    if (error == std::errc{} && std::string_view(rest, end) == unit && total >= 0 &&
        total <= most) {
      return total;
    }
  }
  return std::nullopt;
}

}  // namespace

std::chrono::nanoseconds ParseDuration(std::string_view text) {
  const std::optional<double> total = ParseQuantity(
      text, {{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}, {"d", 86400e9}},
      3650 * 86400e9);
  if (total) return std::chrono::nanoseconds(static_cast<std::int64_t>(*total));
  throw UserError(Cause{"'" + Printable(text) + "' is not a duration of up to ten years"},
                  Remedy{"write a number and a unit, such as 500ms, 90s, 5m or 2h"});
}

std::optional<std::uint64_t> ParseSize(std::string_view text) {
  return ParseQuantity(text,
                       {{"K", 1e3},
                        {"KB", 1e3},
                        {"KiB", 0x1p10},
                        {"M", 1e6},
                        {"MB", 1e6},
                        {"MiB", 0x1p20},
                        {"G", 1e9},
                        {"GB", 1e9},
                        {"GiB", 0x1p30}},
                       1e15);
}

}  // namespace samerun
