// Races that the user knows of, in the format of ThreadSanitizer's suppression files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "supervisor/races/check.h"

namespace samerun {

class Suppressions {
 public:
  Suppressions() = default;
  // Throws UserError, which names `source` and the line, if the text is malformed.
  Suppressions(std::string_view text, const std::string& source);

  bool Cover(const RaceReport& race) const;

 private:
  struct Rule {
    std::string glob;
    bool top_only;
  };
  std::vector<Rule> rules_;
};

}  // namespace samerun
