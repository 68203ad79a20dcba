#pragma once

#include <seccomp.h>

#include <cstdlib>
#include <memory>
#include <string>

namespace samerun {

inline std::string SyscallName(int number) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number), std::free);
  return "syscall " + (name != nullptr ? std::string(name.get()) : std::to_string(number));
}

}  // namespace samerun
