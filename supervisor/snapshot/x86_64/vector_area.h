// A stopped tracee's XSAVE area.
#pragma once

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <vector>

#include "supervisor/trace/tracee.h"

namespace samerun {

// The word in its header that tells which components are set.
inline constexpr std::size_t kComponentsAt = 512;
inline constexpr std::size_t kLargestVectorArea = 32768;

inline std::vector<char> ReadVectorArea(const Tracee& tracee) {
  std::vector<char> area(kLargestVectorArea);
  iovec all{area.data(), area.size()};
  ptrace(PTRACE_GETREGSET, tracee.pid(), NT_X86_XSTATE, &all);
  area.resize(all.iov_len);
  return area;
}

// The kernel takes back only an area of the size that it gave. False if it refuses.
inline bool WriteVectorArea(const Tracee& tracee, std::span<char> area) {
  iovec all{area.data(), area.size()};
  return ptrace(PTRACE_SETREGSET, tracee.pid(), NT_X86_XSTATE, &all) == 0;
}

}  // namespace samerun
