#pragma once

#include <string>
#include <string_view>

namespace samerun {

// `text` on one line, safe for a terminal and for JSON. An ASCII control character becomes a space;
// other controls, and bytes that are not UTF-8, become \xNN.
std::string Printable(std::string_view text);

}  // namespace samerun
