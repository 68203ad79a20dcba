// Small text files that users write.
#pragma once

#include <string>

namespace samerun {

// Throws UserError if the file cannot be read or has more than `limit` bytes.
std::string ReadTextFile(const std::string& path, std::size_t limit);

}  // namespace samerun
