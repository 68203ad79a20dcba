// What `samerun store list`, `show` and `check` print.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "schedstore/format/book.h"

namespace samerun {

struct StoredBook {
  std::string store;  // The file's path.
  Book book;
};

struct StoreReportOptions {
  bool json = false;
  bool explain = false;            // Adds each schedule's departures and paths.
  std::size_t max_listed = 0;      // How many paths, and how many departures, of each schedule.
  std::vector<ScheduleId> only{};  // Empty: all schedules.
};

std::string StoreReport(const std::vector<StoredBook>& books, const StoreReportOptions& options);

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
