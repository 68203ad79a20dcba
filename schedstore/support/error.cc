#include "schedstore/support/error.h"

#include <unistd.h>

namespace samerun {

void Say(std::string_view message) {
  std::string line = "samerun: ";
  for (const char letter : message) line += letter == '\n' ? "\nsamerun: " : std::string(1, letter);
  line += '\n';
  // With stderr gone there is nobody left to tell.
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace samerun
