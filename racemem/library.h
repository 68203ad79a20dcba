// What is known about the library functions in a module.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "enforce/patch/module.h"
#include "racemem/trace_format.h"

namespace samerun {

class Library {
 public:
  explicit Library(const Module& module);

  std::optional<Hook> HookAt(std::uint64_t offset) const;
  // False for the C library's own code, which reads past the ends of strings and has locks of its
  // own. In a static executable only the string functions can be told from the rest.
  bool IsProbed(std::uint64_t offset) const;

 private:
  bool is_runtime_;
  std::map<std::uint64_t, Hook> hooks_;
  std::map<std::uint64_t, std::uint64_t> string_functions_;  // From end to start.
};

}  // namespace samerun
