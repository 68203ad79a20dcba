// A whole trial: run what is missing, or merge what others ran, then report.
#pragma once

#include <string>
#include <vector>

namespace samerun::trial {

struct TrialOptions {
  std::string spec;
  std::string folder;              // Empty: named after the spec.
  std::vector<std::string> merge;  // If any, nothing is run.
  bool json = false;
};

// Returns the exit status that docs/trials.md describes. Throws UserError.
int RunTrial(const TrialOptions& options);

}  // namespace samerun::trial
