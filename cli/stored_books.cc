#include "cli/stored_books.h"

#include <fmt/core.h>

#include <algorithm>

#include "schedstore/store.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun {

std::vector<Book> ReadBooks(const std::string& path) {
  std::vector<Book> books;
  for (Store::Entry& entry : Store(path, Store::Access::kReadOnly).Books()) {
    books.push_back(std::move(entry.book));
  }
  return books;
}

std::set<std::string> ExpandIds(const std::vector<std::string>& prefixes,
                                const std::set<std::string>& known, const char* plural,
                                const char* lister) {
  std::set<std::string> ids;
  for (const std::string& prefix : prefixes) {
    const auto matches = [&](const std::string& id) {
      return !prefix.empty() && id.starts_with(prefix);
    };
    if (const auto count = std::ranges::count_if(known, matches); count != 1) {
      throw UserError(Cause{fmt::format("{} {} have an id that starts with '{}'",
                                        count == 0 ? "no" : "several", plural, Printable(prefix))},
                      Remedy{fmt::format("take the id from `{}`", lister)});
    }
    ids.insert(*std::ranges::find_if(known, matches));
  }
  return ids;
}

}  // namespace samerun
