#pragma once

#include <optional>

#include "racemem/inference/fields.h"
#include "supervisor/stacks/symbolizer.h"

namespace samerun {

// A ShapeFinder that goes by symbols and DWARF. The shape lasts as long as `names`.
std::optional<Shape> FindShape(Symbolizer& names, const Place& place, const AccessProbe* user);

}  // namespace samerun
