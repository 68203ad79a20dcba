#include "supervisor/live/find_program.h"

#include <unistd.h>

#include <filesystem>
#include <sstream>
#include <vector>

#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/trace/x86_64/this_cpu.h"

namespace samerun {

std::string FindProgram(const std::string& name) {
  std::vector<std::string> candidates;
  if (name.find('/') != std::string::npos) {
    candidates.push_back(name);
  } else if (!name.empty()) {
    const char* path = std::getenv("PATH");
    std::istringstream folders(path != nullptr ? path : "/bin:/usr/bin");
    for (std::string folder; std::getline(folders, folder, ':');) {
      candidates.push_back((folder.empty() ? "." : folder) + "/" + name);
    }
  }
  std::string unusable;
  for (const std::string& candidate : candidates) {
    std::error_code error;
    if (std::filesystem::is_regular_file(candidate, error) &&
        access(candidate.c_str(), X_OK) == 0) {
      CheckArchitecture(candidate);
      return candidate;
    }
    if (unusable.empty() && std::filesystem::exists(candidate, error)) unusable = candidate;
  }
  if (!unusable.empty()) {
    throw UserError(Cause{Printable(unusable) + " is not an executable file"},
                    Remedy{"name a program, or make it executable with chmod +x"}, kNotExecutable);
  }
  throw UserError(Cause{"the program '" + Printable(name) + "' was not found"},
                  Remedy{"check its name and PATH, or give its full path"}, kNotFound);
}

}  // namespace samerun
