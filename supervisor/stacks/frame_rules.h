#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <memory>

#include "enforce/lanes/frame_rule.h"
#include "enforce/patch/module.h"

namespace samerun {

// A module's unwind tables, reduced to what the agent can follow.
class FrameRules {
 public:
  explicit FrameRules(std::shared_ptr<const Module> module);

  FrameRule At(std::uint64_t offset) const;

 private:
  std::shared_ptr<const Module> module_;
  std::unique_ptr<Elf, decltype(&elf_end)> elf_;
  std::unique_ptr<Dwarf_CFI, decltype(&dwarf_cfi_end)> tables_;
};

}  // namespace samerun
