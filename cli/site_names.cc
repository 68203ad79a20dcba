#include "cli/site_names.h"

namespace samerun {

SiteNames::SiteNames(const Book& book) {
  paths_[book.program.id] = book.program.path;
  for (const ModuleRecord& module : book.modules) paths_.emplace(module.id, module.path);
}

StackFrame SiteNames::FrameOf(const Site& site, bool is_call) {
  const auto [id, offset] = site;
  const std::string& path = paths_[id];
  const auto [opened, is_new] = opened_.try_emplace(id);
  if (is_new) opened->second = Module::Open(path);
  if (!opened->second || opened->second->id() != id) {
    return {.pc = offset, .module = path, .offset = offset};
  }
  return symbolizer_.Describe(*opened->second, offset, is_call);
}

}  // namespace samerun
