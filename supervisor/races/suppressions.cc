#include "supervisor/races/suppressions.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

// A pattern matches anywhere, unless it is anchored with ^ or $. Only * is special within it.
std::string GlobOf(std::string_view pattern) {
  std::string glob = pattern.starts_with('^') ? "" : "*";
  const char* end = pattern.ends_with('$') ? "" : "*";
  if (glob.empty()) pattern.remove_prefix(1);
  if (pattern.ends_with('$')) pattern.remove_suffix(1);
  for (const char letter : pattern) {
    if (letter != '*') glob += '\\';
    glob += letter;
  }
  return glob + end;
}

}  // namespace

Suppressions::Suppressions(std::string_view text, const std::string& source) {
  constexpr std::array<std::string_view, 5> kOtherKinds{"thread", "mutex", "signal", "deadlock",
                                                        "called_from_lib"};
  std::istringstream lines{std::string(text)};
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    line.erase(line.find_last_not_of(" \t\r") + 1).erase(0, line.find_first_not_of(" \t"));
    if (line.find('\r') != std::string::npos) {
      throw UserError(Cause{Printable(source) + " ends its lines with a carriage return alone"},
                      Remedy{"save it with Unix or Windows line ends"});
    }
    if (line.empty() || line.starts_with('#')) continue;
    const std::size_t colon = std::min(line.find(':'), line.size() - 1);
    const std::string kind = line.substr(0, colon);
    const std::string pattern = line.substr(colon + 1);
    if (!pattern.empty() && (kind == "race" || kind == "race_top")) {
      rules_.push_back({GlobOf(pattern), kind == "race_top"});
    } else if (pattern.empty() || std::ranges::count(kOtherKinds, kind) == 0) {
      throw UserError(Cause{fmt::format("{}:{}: '{}' is no suppression", Printable(source), number,
                                        Printable(line.substr(0, 80)))},
                      Remedy{"write race:PATTERN, where the pattern names a variable, function, "
                             "file or module"});
    }
  }
}

bool Suppressions::Cover(const RaceReport& race) const {
  return std::ranges::any_of(rules_, [&race](const Rule& rule) {
    const auto matches = [&rule](const std::string& name) {
      return !name.empty() && fnmatch(rule.glob.c_str(), name.c_str(), 0) == 0;
    };
    if (!rule.top_only && race.memory == "global" && matches(race.variable)) return true;
    for (const AccessReport& access : race.accesses) {
      for (const StackFrame& frame : access.stack) {
        if (matches(frame.function) || matches(frame.file) || matches(frame.module) ||
            matches(FormatFrame({.module = frame.module, .offset = frame.offset}))) {
          return true;
        }
        if (rule.top_only) break;
      }
    }
    return false;
  });
}

}  // namespace samerun
