// What gdb must know about the program in a process: its files, and where they are loaded.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/trace/tracee.h"

namespace samerun {

// A view of the tracee as it is now.
class Program {
 public:
  explicit Program(const Tracee& tracee);

  std::string path() const;
  // 0 if there is none.
  std::uint64_t entry() const;
  std::uint64_t interpreter_entry() const;
  // The entries that tell where the program and its interpreter are.
  std::string AuxiliaryVector() const;
  // In gdb's library-list-svr4 format.
  std::string LibraryList() const;
  // The recorded file that gdb knows by this name, or null.
  std::shared_ptr<const Module> FileNamed(std::string_view name) const;
  // The number by which the thread-local variables of a library are found, from its link_map.
  std::optional<std::uint64_t> ThreadLocalModule(std::uint64_t link) const;

 private:
  struct Library {
    std::uint64_t link, bias, dynamic;
    const MappedModule* mapping;  // Null if it is not mapped.
  };
  // The dynamic linker's list, which starts with the program.
  std::vector<Library> Libraries() const;

  const Tracee& tracee_;
  const MappedModule* program_ = nullptr;
  const MappedModule* interpreter_ = nullptr;
  std::string interpreter_name_;
};

}  // namespace samerun
