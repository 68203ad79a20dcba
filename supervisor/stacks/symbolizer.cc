#include "supervisor/stacks/symbolizer.h"

#include <cxxabi.h>
#include <fmt/core.h>

#include <cstdlib>
#include <vector>

#include "supervisor/stacks/debug_file.h"

namespace samerun {
namespace {

std::string Demangle(std::string name) {
  name = name.substr(0, name.find('@'));  // The symbol's version.
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : name;
}

}  // namespace

class Symbolizer::Names {
 public:
  explicit Names(const Module& module) {
    const std::string& id = module.build_id();
    sources_ = {module.shared_from_this(),
                Module::Open(fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2),
                                         id.substr(2)))};
    for (const auto& source : sources_) {
      if (source) files_.push_back(std::make_unique<DebugFile>(source->bytes()));
    }
  }

  const DebugFile::Symbol* SymbolAt(std::uint64_t offset, bool is_function) const {
    for (const auto& file : files_) {
      if (const auto* symbol = file->SymbolAt(offset, is_function)) return symbol;
    }
    return nullptr;
  }

  const auto& files() const { return files_; }

  const SourcePlace& PlaceOf(std::uint64_t offset) {
    const auto [entry, added] = places_.try_emplace(offset);
    SourcePlace& place = entry->second;
    if (!added) return place;
    for (const auto& file : files_) {
      if (place.file.empty()) place = file->PlaceOf(offset);
    }
    const auto* symbol = SymbolAt(offset, true);
    place.function =
        Demangle(place.function.empty() && symbol != nullptr ? symbol->name : place.function);
    return place;
  }

 private:
  std::vector<std::shared_ptr<const Module>> sources_;
  std::vector<std::unique_ptr<DebugFile>> files_;
  std::map<std::uint64_t, SourcePlace> places_;
};

Symbolizer::Symbolizer() = default;
Symbolizer::Symbolizer(Symbolizer&&) noexcept = default;
Symbolizer& Symbolizer::operator=(Symbolizer&&) noexcept = default;
Symbolizer::~Symbolizer() = default;

Symbolizer::Names& Symbolizer::NamesOf(const Module& module) {
  auto& names = names_[{module.id(), module.bytes().size()}];
  if (!names) names = std::make_unique<Names>(module);
  return *names;
}

StackFrame Symbolizer::Describe(const Module& module, std::uint64_t offset,
                                bool is_return_address) {
  const SourcePlace& place = NamesOf(module).PlaceOf(offset - (is_return_address ? 1 : 0));
  return {offset, module.path(), offset, place.function, place.file, place.line};
}

StackFrame Symbolizer::Describe(std::span<const MappedModule> modules, std::uint64_t pc,
                                bool is_return_address) {
  const MappedModule* mapping = FindMapping(modules, pc);
  StackFrame frame;
  if (mapping != nullptr) frame = Describe(*mapping->module, pc - mapping->bias, is_return_address);
  frame.pc = pc;
  return frame;
}

std::optional<std::string> Symbolizer::VariableAt(const Module& module, std::uint64_t offset) {
  const auto* symbol = NamesOf(module).SymbolAt(offset, false);
  if (symbol == nullptr) return std::nullopt;
  const std::string name = Demangle(symbol->name);
  return offset == symbol->start ? name : fmt::format("{}+{}", name, offset - symbol->start);
}

std::vector<std::string> Symbolizer::FunctionsAt(const Module& module, std::uint64_t offset) {
  const auto* symbol = NamesOf(module).SymbolAt(offset, true);
  if (symbol == nullptr) return {};
  // GCC's copies and parts of a function have suffixes, such as ".cold".
  const std::string name = symbol->name;
  std::vector<std::string> names{Demangle(name.substr(0, name.find('.')))};
  for (const auto& file : FilesOf(module)) {
    if (names.size() > 1) break;
    for (const std::string& inlined : file->InlinedAt(offset)) names.push_back(Demangle(inlined));
  }
  return names;
}

const std::vector<std::unique_ptr<DebugFile>>& Symbolizer::FilesOf(const Module& module) {
  return NamesOf(module).files();
}

std::string FormatFrame(const StackFrame& frame) {
  std::string text = frame.function.empty() ? "??" : frame.function;
  if (!frame.file.empty()) text += fmt::format(" at {}:{}", frame.file, frame.line);
  if (frame.module.empty()) return fmt::format("{} ({:#x})", text, frame.pc);
  return fmt::format("{} ({}+{:#x})", text, frame.module.substr(frame.module.rfind('/') + 1),
                     frame.offset);
}

}  // namespace samerun
