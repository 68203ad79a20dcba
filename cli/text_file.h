// Small text files that users write, and showing their text safely.
#pragma once

#include <string>
#include <string_view>

namespace samerun {

// Throws UserError if the file cannot be read or has more than `limit` bytes.
std::string ReadTextFile(const std::string& path, std::size_t limit);

// `text` on one line, with a space for each control character, so that it cannot steer a terminal.
std::string Printable(std::string_view text);

}  // namespace samerun
