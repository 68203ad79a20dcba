#include "supervisor/replay/divergence.h"

#include <fmt/core.h>

#include <array>

#include "enforce/shared/journal_format.h"
#include "supervisor/report/syscall_name.h"

namespace samerun {
namespace {

std::string DescribeEntry(std::uint64_t tag) {
  constexpr std::array kEntries{"a preemption",
                                "a forced stop",
                                "a reading of a clock",
                                "a new window",
                                "signals and deaths",
                                "an instruction's result",
                                "a fault",
                                "an exec",
                                "a mapped file",
                                "a finished call",
                                "a hash of memory",
                                "an answer from the kernel",
                                "an exit"};
  constexpr auto kFirstSyscall = static_cast<std::uint64_t>(Tag::kFirstSyscall);
  if (tag >= kFirstSyscall) return SyscallName(static_cast<int>(tag - kFirstSyscall));
  return tag < kEntries.size() ? kEntries[tag] : "an unknown entry";
}

}  // namespace

std::string DescribeDivergence(const RequestArguments& arguments) {
  const std::uint64_t expected = arguments[1];
  const std::uint64_t seen = arguments[2];
  const auto hashes = [&](const char* what) {
    return fmt::format("expected {} with hash {:#x}, but saw {:#x}", what, expected, seen);
  };
  switch (static_cast<Divergence>(arguments[0])) {
    case Divergence::kTag:
      return fmt::format("expected {}, but saw {}", DescribeEntry(expected), DescribeEntry(seen));
    case Divergence::kOutput:
      return hashes("output");
    case Divergence::kMemory:
      return hashes("memory") +
             " (a process outside the guest may have written to memory that it shared)";
    case Divergence::kAddress:
      return fmt::format("expected memory at {:#x}, but saw the kernel answer {}", expected,
                         static_cast<long>(seen));
    case Divergence::kPosition:
      return fmt::format("expected a preemption at point {}, but saw point {}", expected, seen);
    default:
      return hashes("a sequence of points");
  }
}

}  // namespace samerun
