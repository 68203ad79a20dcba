// Carries out one run of one arm.
#pragma once

#include "cli/trial/processes.h"
#include "cli/trial/run_result.h"
#include "cli/trial/spec.h"

namespace samerun::trial {

struct RunSetup {
  std::filesystem::path samerun;  // Our own executable.
  std::filesystem::path folder;   // For this run's logs and recording. It is emptied first.
  std::filesystem::path store;    // Used if the arm names none.
  int number = 0;
  std::uint64_t seed = 0;
};

// The arm's program, behind `samerun record` or `samerun run` if the arm asks for that.
std::vector<std::string> CommandLine(const Arm& arm, const RunSetup& setup);

// Leaves no process behind. The caller fills in which run this was. Throws Interrupted, and
// UserError if the program cannot be started.
RunResult RunOnce(const Arm& arm, const RunSetup& setup, Processes& processes);

}  // namespace samerun::trial
