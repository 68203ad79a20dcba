// A search's temporary folder. It holds the guest's stdin, the log and the recordings.
#pragma once

#include <string>

namespace samerun {

// Where it is seen inside a sandbox, as the one real place that can be written to.
inline constexpr const char* kScratchInside = "/dev/.samerun/scratch";
// The files in it that take our own messages, and that every run reads as its stdin.
inline constexpr const char* kLogName = "/log";
inline constexpr const char* kInputName = "/input";

class Scratch {
 public:
  // Reads the descriptor `input` to its end, unless it is a device or -1. Throws UserError.
  explicit Scratch(int input);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { Remove(); }

  void Remove() const;
  const std::string& path() const { return path_; }
  // A `name` begins with a slash.
  std::string Read(const char* name) const;
  void Empty(const char* name) const;
  // For a process of the search that has failed: throws the last message in the log as UserError.
  [[noreturn]] void ThrowLogged() const;

 private:
  std::string path_;
};

}  // namespace samerun
