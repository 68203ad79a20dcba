// For tests: our own process in the part of a guest.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "enforce/patch/code_memory.h"
#include "enforce/patch/module.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {

class OwnMemory : public CodeMemory {
 public:
  bool Read(std::uint64_t address, std::span<std::byte> bytes) const override {
    return pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
           std::ssize(bytes);
  }
  bool Write(std::uint64_t address, std::span<const std::byte> bytes) override {
    return pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
           std::ssize(bytes);
  }

 private:
  UniqueFd file_{open("/proc/self/mem", O_RDWR | O_CLOEXEC)};
};

inline std::vector<MappedModule> OwnModules() {
  std::vector<MappedModule> mappings;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t offset = 0;
    char dash = 0;
    std::string mode;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> mode >> offset;
    if (mode != "r-xp" || line.find('/') == std::string::npos) continue;
    if (const auto module = Module::Open(line.substr(line.find('/')))) {
      mappings.push_back({module, start, end, module->BiasOf(start, offset).value_or(0)});
    }
  }
  return mappings;
}

}  // namespace samerun
