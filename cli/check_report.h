// What `samerun store check` prints.
#pragma once

#include <string>
#include <vector>

#include "schedstore/format/book.h"

namespace samerun {

struct CheckedStore {
  std::string path;
  std::vector<std::string> faults;
  std::vector<Book> books;  // None if it has faults.
};

struct CheckReport {
  std::string text;
  bool sound = true;
  bool predicts = false;  // A race or a deadlock.
};

CheckReport ReportCheck(const std::vector<CheckedStore>& stores, bool json);

}  // namespace samerun
