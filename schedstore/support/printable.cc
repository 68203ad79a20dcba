#include "schedstore/support/printable.h"

#include <fmt/core.h>

#include <bit>

namespace samerun {
namespace {

// The length of the printable UTF-8 character that `text` starts with, or zero.
std::size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr char32_t kLowest[] = {0xa0, 0x800, 0x10000};  // Below: C1 controls, overlong forms.
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLowest[length - 2] && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = PrintableLength(text);
    if (length == 0) {
      const auto byte = static_cast<unsigned char>(text[0]);
      result += byte < 0x80 ? " " : fmt::format("\\x{:02x}", byte);
      text.remove_prefix(1);
    } else {
      result += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return result;
}

}  // namespace samerun
