#pragma once

#include <string>

namespace samerun {

inline constexpr int kNotExecutable = 126;
inline constexpr int kNotFound = 127;

// The file that a command names, found as `env` would. Throws UserError, with status 127 or 126 as
// `env` has them, unless it is a program that samerun can run.
std::string FindProgram(const std::string& name);

}  // namespace samerun
