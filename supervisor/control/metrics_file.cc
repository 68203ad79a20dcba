#include "supervisor/control/metrics_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>

#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

bool Fill(const UniqueFd& file, const std::string& text) {
  return pwrite(file.get(), text.data(), text.size(), 0) == std::ssize(text) &&
         ftruncate(file.get(), std::ssize(text)) == 0;
}

}  // namespace

MetricsFile::MetricsFile(std::string path) : path_(std::move(path)) {
  struct stat status {};
  const bool special = lstat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  if (special || !Replace("")) {
    const std::string reason = special ? "it is not a regular file" : ErrnoText();
    throw UserError(Cause{"cannot write " + Printable(path_) + ": " + reason},
                    Remedy{"give --metrics a file in a folder that you can write to"});
  }
}

bool MetricsFile::Replace(const std::string& text) {
  std::string name = path_ + ".XXXXXX";
  UniqueFd file(mkostemp(name.data(), O_CLOEXEC));
  if (!file) return false;
  if (!Fill(file, text) || fchmod(file.get(), 0644) != 0 ||
      std::rename(name.c_str(), path_.c_str()) != 0) {
    const int error = errno;
    unlink(name.c_str());
    errno = error;
    return false;
  }
  current_ = std::move(file);
  return true;
}

void MetricsFile::Write(const std::string& text) {
  if (Replace(text)) return;
  if (!std::exchange(warned_, true)) {
    const std::string reason = ErrnoText();
    Say("cannot replace " + Printable(path_) + ", so it is rewritten in place: " + reason +
        "; use a folder that the guest's user owns");
  }
  Fill(current_, text);
}

}  // namespace samerun
