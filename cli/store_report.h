// What `samerun store list` and `show` print.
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

}  // namespace samerun
