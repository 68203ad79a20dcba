// Names for guest addresses, from symbols and debug information: a module's own, or those of its
// file under /usr/lib/debug/.build-id. Nothing is fetched.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "enforce/patch/module.h"

namespace samerun {

class DebugFile;

// What is not known is empty or zero.
struct StackFrame {
  std::uint64_t pc = 0;
  std::string module{};  // Its path.
  std::uint64_t offset = 0;
  std::string function{};  // Demangled.
  std::string file{};
  int line = 0;
};

// "function at file:line (module+0xoffset)", less what is not known.
std::string FormatFrame(const StackFrame& frame);

// Keeps the modules that it has seen, and what it has read from them.
class Symbolizer {
 public:
  Symbolizer();
  Symbolizer(Symbolizer&&) noexcept;
  Symbolizer& operator=(Symbolizer&&) noexcept;
  ~Symbolizer();

  // A return address is described by the call before it. Code inlined from a system header is
  // described by the place that uses it. With no mapping to go by, `pc` is the offset.
  StackFrame Describe(const Module& module, std::uint64_t offset, bool is_return_address);
  StackFrame Describe(std::span<const MappedModule> modules, std::uint64_t pc,
                      bool is_return_address);

  // The static variable that holds `offset`, as "name" or "name+8".
  std::optional<std::string> VariableAt(const Module& module, std::uint64_t offset);
  // The function that holds `offset`, and then those inlined there, outermost first.
  std::vector<std::string> FunctionsAt(const Module& module, std::uint64_t offset);
  const std::vector<std::unique_ptr<DebugFile>>& FilesOf(const Module& module);

 private:
  class Names;
  Names& NamesOf(const Module& module);

  // A stripped file has the id of its original, but not its size.
  std::map<std::pair<ModuleId, std::size_t>, std::unique_ptr<Names>> names_;
};

}  // namespace samerun
