#include "integration/harness/paths.h"

namespace samerun {

std::string SamerunPath() { return BuildPath("samerun"); }
std::string SourcePath(const std::string& relative) { return SAMERUN_SOURCE_DIR "/" + relative; }
std::string BuildPath(const std::string& relative) { return SAMERUN_BUILD_DIR "/" + relative; }

Argv Guest(const std::string& name, const Argv& arguments) {
  return Argv{BuildPath("integration/guests/" + name)} + arguments;
}

}  // namespace samerun
