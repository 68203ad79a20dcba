#include "supervisor/trace/x86_64/this_cpu.h"

#include <cpuid.h>
#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/auxv.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "enforce/x86_64/features.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {

std::uint64_t AvailableVectorState(bool portable) {
  constexpr std::uint64_t kUpToAvx = 0x07;
  constexpr std::uint64_t kAvx512 = 0xe0;
  std::uint32_t enabled = 0;
  asm volatile("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
  return enabled & (portable ? kUpToAvx : kUpToAvx | kAvx512);
}

std::uint64_t CyclesPerMicrosecond() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  const std::uint64_t first = __builtin_ia32_rdtsc();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const std::uint64_t cycles = __builtin_ia32_rdtsc() - first;
  return std::max<std::uint64_t>(cycles / ((Clock::now() - start) / std::chrono::microseconds(1)),
                                 1);
}

void CheckMachine() {
  constexpr unsigned long kHasFsGsBase = 2;
  if ((getauxval(AT_HWCAP2) & kHasFsGsBase) == 0 || !__builtin_cpu_supports("avx")) {
    throw UserError(Cause{"this machine does not offer the FSGSBASE and AVX instructions"},
                    Remedy{"use a CPU from 2013 or later, and Linux 5.11 or later"});
  }
}

std::vector<std::string> VisibleCpuFeatures(bool portable) {
  std::vector<std::string> names;
  CpuidResult result{};
  const CpuFeature* previous = nullptr;
  for (const CpuFeature& feature : kCpuFeatures) {
    // Each cpuid leaves a virtual machine, which is slow.
    if (previous == nullptr || previous->leaf != feature.leaf ||
        previous->subleaf != feature.subleaf) {
      result = {};
      __get_cpuid_count(feature.leaf, feature.subleaf, &result[0], &result[1], &result[2],
                        &result[3]);
    }
    previous = &feature;
    if (!IsHidden(feature, portable) && (result[feature.word] >> feature.bit & 1) != 0) {
      names.emplace_back(feature.name);
    }
  }
  return names;
}

void CheckArchitecture(const std::string& path) {
  constexpr ssize_t kThroughMachine = offsetof(Elf32_Ehdr, e_version);
  Elf32_Ehdr header{};
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (read(file.get(), &header, sizeof header) < kThroughMachine ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return;
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    throw UserError(
        Cause{fmt::format(
            "{} is {}", Printable(path),
            header.e_ident[EI_CLASS] == ELFCLASS32 ? "a 32-bit program" : "built for another CPU")},
        Remedy{"use a 64-bit build of it for x86-64"});
  }
}

}  // namespace samerun
