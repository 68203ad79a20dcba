// Where a store lives when the user names none.
#include <fmt/core.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <cctype>
#include <cstdlib>
#include <filesystem>

#include "schedstore/store.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

constexpr const char* kRemedy = "pass --store FILE, or set XDG_STATE_HOME to a writable folder";

// The XDG specification has relative values ignored.
bool IsAbsolute(const char* path) { return path != nullptr && path[0] == '/'; }

void CreatePrivateFolders(const std::filesystem::path& folder) {
  std::filesystem::path prefix;
  for (const auto& part : folder) {
    prefix /= part;
    if (access(prefix.c_str(), F_OK) == 0 || mkdir(prefix.c_str(), 0700) == 0) continue;
    if (errno == EEXIST) continue;
    const std::string reason = ErrnoText();
    throw UserError(Cause{"cannot create " + prefix.string() + " for the store: " + reason},
                    Remedy{kRemedy});
  }
}

}  // namespace

std::string DefaultStoreFolder() {
  if (const char* state = std::getenv("XDG_STATE_HOME"); IsAbsolute(state)) {
    return std::string(state) + "/samerun";
  }
  const char* home = std::getenv("HOME");
  if (!IsAbsolute(home)) {
    const passwd* user = getpwuid(getuid());
    home = user == nullptr ? nullptr : user->pw_dir;
  }
  if (!IsAbsolute(home)) {
    throw UserError(Cause{"there is no home folder to keep the store in"}, Remedy{kRemedy});
  }
  return std::string(home) + "/.local/state/samerun";
}

std::string DefaultStorePath(const std::string& program_path) {
  std::error_code error;
  std::filesystem::path program = std::filesystem::weakly_canonical(program_path, error);
  if (error) program = program_path;
  std::string name = program.filename().string().substr(0, 64);
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '-') letter = '_';
  }
  const std::string folder = DefaultStoreFolder();
  CreatePrivateFolders(folder);
  return fmt::format("{}/{}-{:016x}.db", folder, name,
                     XXH3_64bits(program.c_str(), program.native().size()));
}

}  // namespace samerun
