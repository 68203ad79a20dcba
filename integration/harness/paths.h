// Where the tests find the programs that were built for them.
#pragma once

#include <string>

#include "integration/harness/process.h"

namespace samerun {

std::string SamerunPath();
std::string SourcePath(const std::string& relative);
std::string BuildPath(const std::string& relative);

// The command for integration/guests/NAME.c, such as Guest("pthreads", {"mutex"}).
Argv Guest(const std::string& name, const Argv& arguments = {});

}  // namespace samerun
