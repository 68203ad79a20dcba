#include "cli/text_file.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <array>

#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {

std::string ReadTextFile(const std::string& path, std::size_t limit) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 1 << 16> buffer{};
  while (text.size() <= limit) {
    const ssize_t count = file ? read(file.get(), buffer.data(), buffer.size()) : -1;
    if (count == 0) return text;
    if (count < 0) {
      throw UserError(Cause{fmt::format("cannot read {}: {}", Printable(path), ErrnoText())},
                      Remedy{"check the path and its permissions"});
    }
    text.append(buffer.data(), count);
  }
  throw UserError(Cause{fmt::format("{} has more than {} bytes", Printable(path), limit)},
                  Remedy{"check that it is the right file"});
}

}  // namespace samerun
