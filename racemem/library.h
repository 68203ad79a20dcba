// What is known about the library functions in a module.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "enforce/patch/module.h"
#include "enforce/patch/site_request.h"
#include "racemem/trace_format.h"

namespace samerun {

inline SiteRequest HookSite(std::uint64_t address, Hook hook, std::uint64_t detail = 0) {
  return {address, SiteKind::kProbe, static_cast<std::uint32_t>(hook), {detail}};
}

class Library {
 public:
  explicit Library(const Module& module);

  const std::map<std::uint64_t, Hook>& hooks() const { return hooks_; }  // By offset.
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
