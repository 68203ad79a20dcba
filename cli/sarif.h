// Findings as SARIF 2.1.0.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "supervisor/stacks/symbolizer.h"

namespace samerun {

struct SarifRule {
  std::string id, description;
};

struct SarifResult {
  struct Stack {
    std::string message;
    std::vector<StackFrame> frames;
    ThreadId thread = ThreadId::kNone;
  };
  std::string rule, level, message;
  std::uint64_t count;
  std::vector<Stack> stacks;  // The last gives the result its place.
};

// Throws UserError if a command was given both --json and --sarif.
void RequireOneFormat(bool json, bool sarif);

std::string ToSarif(const std::vector<SarifRule>& rules, const std::vector<SarifResult>& results);

}  // namespace samerun
