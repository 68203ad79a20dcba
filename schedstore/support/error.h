// The two failures that hosted code throws. A guest's errno is data and is never thrown.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace samerun {

inline constexpr int kOwnFailureStatus = 125;

struct Cause {
  std::string text;
};
struct Remedy {
  std::string text;
};

// A problem that the user can fix. `what()` reads "cause; remedy".
class UserError : public std::runtime_error {
 public:
  UserError(const Cause& cause, const Remedy& remedy, int exit_status = kOwnFailureStatus)
      : std::runtime_error(cause.text + "; " + remedy.text), exit_status_(exit_status) {}
  int exit_status() const { return exit_status_; }

 private:
  int exit_status_;
};

inline std::string ErrnoText(int error = errno) { return std::generic_category().message(error); }

// Returns the result of a libc call that we expect to succeed, or throws with errno.
template <typename T>
T CheckCall(T result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

// Writes a message to stderr in one write, each line behind "samerun: ".
void Say(std::string_view message);

}  // namespace samerun
