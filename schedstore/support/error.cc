#include "schedstore/support/error.h"

#include <unistd.h>

namespace samerun {

void Say(std::string_view message) {
  const std::string line = "samerun: " + std::string(message) + "\n";
  // With stderr gone there is nobody left to tell.
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace samerun
