// A guest thread's registers, numbered and laid out as the description that gdb is given says.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "supervisor/trace/tracee.h"

namespace samerun {

// `vector_state` is Setup's.
std::string TargetDescription(std::uint64_t vector_state);

class ThreadRegisters {
 public:
  // Of a thread of a stopped tracee. `pc` is given for the one that is running guest code.
  ThreadRegisters(const Tracee& tracee, std::uint32_t thread_slot, std::uint64_t vector_state,
                  std::optional<std::uint64_t> pc);

  const std::string& bytes() const { return bytes_; }
  // False if there is no such register, or its size is another.
  bool Set(std::size_t number, std::string_view value);
  // Has the tracee's lane run guest code with these.
  void Apply(const Tracee& tracee) const;

  std::uint64_t pc() const;
  std::uint64_t stack_pointer() const;
  // Where this thread has the thread-local variables of the module with this number, if anywhere.
  std::optional<std::uint64_t> ThreadLocalBlock(const Tracee& tracee, std::uint64_t module) const;

 private:
  std::uint64_t Word(std::string_view name) const;

  std::uint64_t vector_state_;
  std::string bytes_;
};

}  // namespace samerun
