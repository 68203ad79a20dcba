#include "supervisor/infer/shapes.h"

#include <fmt/core.h>

#include <filesystem>

#include "enforce/patch/elf_image.h"
#include "supervisor/stacks/debug_file.h"

namespace samerun {
namespace {

Shape Typed(Shape shape, const DataType& type) {
  shape.part = [type, name = shape.name](std::uint64_t offset) {
    const DataType::Leaf leaf = type.LeafAt(offset);
    return Shape::Part{leaf.offset, leaf.rest, name + leaf.path};
  };
  return shape;
}

std::optional<Shape> OfGlobal(Symbolizer& names, const Module& module, std::uint64_t offset) {
  if (module.elf().DynamicString(DT_SONAME).starts_with("libstdc++")) return std::nullopt;
  for (const auto& file : names.FilesOf(module)) {
    const DebugFile::Symbol* symbol = file->SymbolAt(offset, false);
    if (symbol == nullptr) continue;
    const Shape shape{fmt::format("{}+{}", module.build_id(), symbol->start),
                      names.VariableAt(module, symbol->start).value_or(""), symbol->start};
    if (shape.name.starts_with("std::")) return std::nullopt;
    const std::optional<DataType> type = file->VariableType(symbol->start);
    return type ? Typed(shape, *type) : shape;
  }
  return Shape{module.build_id(), std::filesystem::path(module.path()).filename()};
}

std::optional<DataType> TypeOfBlock(Symbolizer& names, const Module* module, std::uint64_t offset,
                                    std::uint64_t size) {
  if (module == nullptr) return std::nullopt;
  for (const auto& file : names.FilesOf(*module)) {
    if (std::optional<DataType> type = file->BlockType(offset, size)) return type;
  }
  return std::nullopt;
}

Shape OfBlock(Symbolizer& names, const Place& place, const AccessProbe& user) {
  std::optional<DataType> type =
      TypeOfBlock(names, place.module.get(), place.origin - 1, place.size);
  const std::string site = FormatFrame(names.Describe(*place.module, place.origin, true));
  // Only a block from a library's allocator is told by the code that uses it.
  if (!type && user.module != place.module) {
    type = TypeOfBlock(names, user.module.get(), user.offset, place.size);
  }
  // Too many types, locks among them, have the same small sizes.
  constexpr std::uint64_t kTellingStride = 64;
  if (!type && place.stride >= kTellingStride) {
    type = TypeOfBlock(names, place.module.get(), place.origin - 1, place.stride);
  }
  if (!type) return {site, "(block from " + site + ")"};
  if (!type->IsStructure()) return Typed({site, "(block from " + site + ")[]"}, *type);
  return Typed({fmt::format("{} of {} bytes", type->name, type->size), type->name}, *type);
}

Shape OfLocal(Symbolizer& names, const Place& place) {
  if (place.module) {
    for (const auto& file : names.FilesOf(*place.module)) {
      for (const auto& [name, depth, type] : file->LocalsAt(place.origin)) {
        if (name.empty() || depth - place.size >= type.size) continue;
        const DebugFile::Symbol* function = file->SymbolAt(place.origin, true);
        return Typed({fmt::format("{} in {}+{}", name, place.module->build_id(),
                                  function != nullptr ? function->start : 0),
                      name, depth},
                     type);
      }
    }
  }
  return {"stack", "(main stack)"};
}

}  // namespace

std::optional<Shape> FindShape(Symbolizer& names, const Place& place, const AccessProbe* user) {
  if (place.kind == Place::kGlobal) return OfGlobal(names, *place.module, place.origin);
  if (place.kind == Place::kHeap && place.module) return OfBlock(names, place, *user);
  if (place.kind == Place::kStack) return OfLocal(names, place);
  return std::nullopt;
}

}  // namespace samerun
