#include "supervisor/stacks/data_type.h"

#include <dwarf.h>

#include <algorithm>
#include <map>

namespace samerun {
namespace {

std::optional<DataType> FirstTemplateArgument(Dwarf_Die type) {
  Dwarf_Die child;
  for (int end = dwarf_child(&type, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    if (dwarf_tag(&child) == DW_TAG_template_type_parameter) return TypeOf(child);
  }
  return std::nullopt;
}

std::optional<DataType> MemberAt(Dwarf_Die structure, std::uint64_t offset, DataType::Leaf& leaf,
                                 std::uint64_t& start) {
  Dwarf_Die member;
  for (int end = dwarf_child(&structure, &member); end == 0;
       end = dwarf_siblingof(&member, &member)) {
    Dwarf_Attribute attribute;
    if (dwarf_formudata(dwarf_attr(&member, DW_AT_data_member_location, &attribute), &start) != 0) {
      continue;
    }
    std::optional<DataType> type = TypeOf(member);
    if (!type || offset - start >= type->size) continue;
    if (dwarf_tag(&member) == DW_TAG_inheritance && type->size == 1) continue;  // It is empty.
    // The C++ library keeps a container's elements, and a shared object, in raw bytes.
    if (type->name.starts_with("__aligned_")) return FirstTemplateArgument(type->entry);
    // The C++ library's own names only hide the user's.
    const char* name = dwarf_diename(&member);
    if (name != nullptr && !std::string_view(name).starts_with("_M_i")) {
      leaf.path += std::string(".") + name;
    }
    return type;
  }
  return std::nullopt;
}

}  // namespace

std::optional<DataType> TypeOf(Dwarf_Die variable) {
  Dwarf_Attribute attribute;
  Dwarf_Die declared;
  DataType type{};
  if (dwarf_formref_die(dwarf_attr_integrate(&variable, DW_AT_type, &attribute), &declared) ==
          nullptr ||
      dwarf_peel_type(&declared, &type.entry) != 0 ||
      dwarf_aggregate_size(&type.entry, &type.size) != 0 || type.size == 0) {
    return std::nullopt;
  }
  const char* name = dwarf_diename(&type.entry);
  if (name == nullptr) name = dwarf_diename(&declared);
  if (name != nullptr) type.name = name;
  return type;
}

bool DataType::IsStructure() const {
  Dwarf_Die copy = entry;
  return dwarf_tag(&copy) == DW_TAG_structure_type || dwarf_tag(&copy) == DW_TAG_class_type;
}

std::optional<DataType> AllocatedBy(Dwarf_Die function) {
  const char* name = dwarf_diename(&function);
  if (name == nullptr || std::string_view(name) != "allocate") return std::nullopt;
  const std::optional<DataType> pointer = TypeOf(function);
  std::optional<DataType> type = pointer ? TypeOf(pointer->entry) : std::nullopt;
  // These are the library's nodes, each of which holds one of the user's objects.
  if (type && type->name.starts_with('_')) {
    const std::optional<DataType> held = FirstTemplateArgument(type->entry);
    if (held) type->name = (type->name.starts_with("_Sp_") ? "shared " : "node of ") + held->name;
  }
  return type;
}

DataType::Leaf DataType::LeafAt(std::uint64_t offset) const {
  constexpr int kDeepest = 32;
  Leaf leaf{0, 1, ""};
  std::optional<DataType> type = *this;
  for (int depth = 0; depth < kDeepest; ++depth) {
    offset %= type->size;
    leaf.rest = type->size - offset;
    std::uint64_t start = 0;
    if (dwarf_tag(&type->entry) == DW_TAG_array_type) {
      leaf.path += "[]";
      type = TypeOf(type->entry);
    } else if (type->IsStructure()) {
      type = MemberAt(type->entry, offset, leaf, start);
    } else {
      break;
    }
    if (!type) return {leaf.offset + offset, 1, leaf.path + "+" + std::to_string(offset)};
    offset -= start;
    leaf.offset += start;
  }
  return leaf;
}

std::optional<DataType> PointeeOfSize(Dwarf_Die scope, std::uint64_t size) {
  std::map<std::string, DataType> found;
  ForEachEntry(scope, [&](Dwarf_Die entry) {
    const int tag = dwarf_tag(&entry);
    if (tag != DW_TAG_variable && tag != DW_TAG_formal_parameter && tag != DW_TAG_member) return;
    std::optional<DataType> type = TypeOf(entry);
    if (!type || dwarf_tag(&type->entry) != DW_TAG_pointer_type) return;
    type = TypeOf(type->entry);
    if (type && type->size == size && type->IsStructure() && !type->name.empty() &&
        !type->name.starts_with('_')) {
      found.emplace(type->name, *type);
    }
  });
  return found.size() == 1 ? std::optional(found.begin()->second) : std::nullopt;
}

}  // namespace samerun
