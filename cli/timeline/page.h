#pragma once

#include <string>

namespace samerun {

enum class WithRaces { kIfShort, kYes, kNo };

// Replays a recording and writes its timeline as one page, which only its owner can read.
void WriteTimelinePage(const std::string& recording, const std::string& path, WithRaces races);

}  // namespace samerun
