// What `samerun store` and `samerun guard` share: reading a store, and the ids that users type.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "schedstore/format/book.h"

namespace samerun {

// Least recently used first. The store must exist.
std::vector<Book> ReadBooks(const std::string& path);

// The ids among `known` that `prefixes` name. Throws UserError unless each names exactly one.
// `plural` says what they are ids of, and `lister` which command shows them.
std::set<std::string> ExpandIds(const std::vector<std::string>& prefixes,
                                const std::set<std::string>& known, const char* plural,
                                const char* lister);

}  // namespace samerun
