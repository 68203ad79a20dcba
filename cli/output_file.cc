#include "cli/output_file.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "schedstore/sqlite/file_format.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun {

namespace fs = std::filesystem;

void RefuseDatabase(const std::string& path, const std::string& option) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return;
  std::string start(kSqliteMagic.size(), ' ');
  std::ifstream(path).read(start.data(), std::ssize(start));
  if (start != kSqliteMagic) return;
  throw UserError(Cause{Printable(path) + " is a recording, a store or another database"},
                  Remedy{"give " + option + " a file that it may replace"});
}

void CreateWhole(const std::string& path, bool overwrite,
                 const std::function<void(const std::string& partial)>& write) {
  const fs::file_status target = fs::symlink_status(path);
  if (fs::exists(target) && !(overwrite && fs::is_regular_file(target))) {
    throw UserError(Cause{Printable(path) + " already exists"},
                    Remedy{"choose another name, or pass --force to replace a regular file"});
  }
  std::signal(SIGXFSZ, SIG_IGN);
  const std::string partial = path + "." + std::to_string(getpid()) + ".partial";
  try {
    write(partial);
    fs::rename(partial, path);
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace samerun
