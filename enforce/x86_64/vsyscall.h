// The kernel's oldest way to read the time: functions at fixed addresses, which it emulates. Older
// Go programs and static glibc call them when they find no vDSO, and ours is hidden.
#pragma once

#include <sys/syscall.h>

#include <cstdint>
#include <optional>

namespace samerun {

// The syscall that the function at this address makes, if there is one.
constexpr std::optional<int> VsyscallAt(std::uint64_t address) {
  switch (address) {
    case 0xffff'ffff'ff60'0000:
      return SYS_gettimeofday;
    case 0xffff'ffff'ff60'0400:
      return SYS_time;
    case 0xffff'ffff'ff60'0800:
      return SYS_getcpu;
    default:
      return std::nullopt;
  }
}

}  // namespace samerun
