#pragma once

#include <string>

#include "schedstore/support/unique_fd.h"

namespace samerun {

// A file that is replaced whole, so that a reader never sees part of it.
class MetricsFile {
 public:
  // Creates it empty. Throws UserError if it cannot.
  explicit MetricsFile(std::string path);
  // If the folder has become closed to us, as after giving up root, this says so once and writes
  // in place.
  void Write(const std::string& text);

 private:
  bool Replace(const std::string& text);

  std::string path_;
  UniqueFd current_;
  bool warned_ = false;
};

}  // namespace samerun
