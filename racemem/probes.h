// The instructions whose accesses a trace reports, numbered.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "racemem/library.h"

namespace samerun {

struct AccessProbe {
  enum Kind : std::uint8_t {
    kRead,
    kWrite,
    kAtomic,       // A locked instruction, or xchg.
    kBlindAtomic,  // One whose thread learns nothing of the old value, as when it counts.
    kCall,
    kReturn,
  };

  std::shared_ptr<const Module> module;  // Null for generated code, where `offset` is an address.
  std::uint64_t offset = 0;
  Kind kind = kRead;
  std::uint16_t size = 0;  // 0 if it varies.
  std::uint32_t number = 0;

  Site site() const { return {module ? module->id() : ModuleId{}, offset}; }
  bool writes() const { return kind != kRead; }
  bool atomic() const { return kind == kAtomic || kind == kBlindAtomic; }
};

// References to its contents stay valid.
class Probes {
 public:
  // `mapping` holds `address`, or is null.
  const AccessProbe& At(const MappedModule* mapping, std::uint64_t address, AccessProbe::Kind kind,
                        std::uint16_t size) {
    const auto module = mapping != nullptr ? mapping->module : nullptr;
    const std::uint64_t offset = address - (mapping != nullptr ? mapping->bias : 0);
    const auto number = static_cast<std::uint32_t>(probes_.size());
    const auto [entry, added] = numbers_.try_emplace({module.get(), offset, kind, size}, number);
    if (added)
      probes_.push_back(
          std::make_unique<AccessProbe>(AccessProbe{module, offset, kind, size, number}));
    return *probes_[entry->second];
  }
  const AccessProbe& operator[](std::uint32_t number) const { return *probes_[number]; }
  std::size_t size() const { return probes_.size(); }

  const Library& LibraryOf(const std::shared_ptr<const Module>& module) {
    return libraries_.try_emplace(module, *module).first->second;
  }

 private:
  std::vector<std::unique_ptr<AccessProbe>> probes_;
  std::map<std::tuple<const Module*, std::uint64_t, AccessProbe::Kind, std::uint16_t>,
           std::uint32_t>
      numbers_;
  std::map<std::shared_ptr<const Module>, Library> libraries_;
};

}  // namespace samerun
