// What the reports on a store share. Each is built as JSON, with all its strings printable, and its
// text is made from that.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string>

#include "cli/json_output.h"
#include "cli/site_names.h"
#include "schedstore/book_paths.h"
#include "schedstore/support/printable.h"

namespace samerun {

inline Json ToJson(SiteNames& names, const Step& step) {
  const StackFrame frame = names.FrameOf(step.site, step.operation != Operation::kAccess);
  return {{"operation", OperationName(step.operation)},
          {"module", Printable(frame.module)},
          {"offset", step.site.offset},
          {"function", Printable(frame.function)},
          {"where", Printable(FormatFrame(frame))}};
}

// A string without its quotes, or a number.
inline std::string Field(const Json& json, const char* key) {
  const Json& value = json.at(key);
  return value.is_string() ? value.get<std::string>() : value.dump();
}

inline std::string StepText(const Json& step) {
  return fmt::format("{} in {}{}", Field(step, "operation"), Field(step, "where"),
                     step.value("repeats", false) ? ", may repeat from here" : "");
}

}  // namespace samerun
