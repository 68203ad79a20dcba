#pragma once

#include <string>
#include <string_view>

namespace samerun {

// `text` made safe for a terminal and for JSON: control characters, and bytes that are not UTF-8,
// become \xNN.
std::string Printable(std::string_view text);

}  // namespace samerun
