// Judges the hazards that a book holds against its schedules.
#pragma once

#include <string>
#include <vector>

#include "schedstore/format/book.h"

namespace samerun {

struct Forecast {
  Hazard hazard;          // A race or a cycle.
  std::string ruled_out;  // Why it cannot happen; empty if it can.
};

// Leaves out the races that some recording has shown.
std::vector<Forecast> ForecastFor(const Book& book);

}  // namespace samerun
