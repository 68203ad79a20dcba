// Names a book's sites from the files on this machine that still have its build ids.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "enforce/patch/module.h"
#include "schedstore/format/book.h"
#include "supervisor/stacks/symbolizer.h"

namespace samerun {

class SiteNames {
 public:
  explicit SiteNames(const Book& book);

  // The site of a call is its return address.
  StackFrame FrameOf(const Site& site, bool is_call);

 private:
  std::map<ModuleId, std::string> paths_;
  std::map<ModuleId, std::shared_ptr<const Module>> opened_;
  Symbolizer symbolizer_;
};

}  // namespace samerun
