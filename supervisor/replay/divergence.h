// Words for the ways in which a replay can differ from its recording.
#pragma once

#include <string>

#include "supervisor/trace/session.h"

namespace samerun {

// "expected ..., but saw ...", from the arguments of Request::kDiverged.
std::string DescribeDivergence(const RequestArguments& arguments);

}  // namespace samerun
