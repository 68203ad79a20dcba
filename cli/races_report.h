// The forms in which `samerun races` prints what it found.
#pragma once

#include <string>
#include <vector>

#include "supervisor/races/check.h"

namespace samerun {

struct RaceListing {
  std::vector<RaceReport> races, hand_offs;
  std::size_t suppressed = 0;
};

// One line, with no newline.
std::string RaceSummary(const RaceListing& listing);
std::string RacesAsText(const RaceListing& listing);
std::string RacesAsJson(const RaceListing& listing);
std::string RacesAsSarif(const RaceListing& listing);

}  // namespace samerun
