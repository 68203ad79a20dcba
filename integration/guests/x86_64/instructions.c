// Instructions whose results differ from run to run, or from core to core.
#include <cpuid.h>
#include <x86intrin.h>

#include "integration/guests/scenario.h"
#include "integration/guests/x86_64/vsyscall.h"

struct Leaf {
  unsigned eax, ebx, ecx, edx;
};

static struct Leaf Cpuid(unsigned number) {
  struct Leaf leaf;
  __cpuid_count(number, 0, leaf.eax, leaf.ebx, leaf.ecx, leaf.edx);
  return leaf;
}

static void NeedTwoCores(void) {
  if (sysconf(_SC_NPROCESSORS_ONLN) < 2) Skip("needs two cores");
}

SCENARIO(rdtsc) {
  for (int i = 0; i < 3; ++i) printf("%llu\n", __rdtsc());
}

SCENARIO(rdtscp) {
  unsigned core;
  const unsigned long long ticks = __rdtscp(&core);
  printf("%llu on %u\n", ticks, core);
}

SCENARIO(rdrand) {
  if (!(Cpuid(1).ecx & bit_RDRND)) Skip("needs rdrand");
  uint64_t wide;
  uint16_t narrow;
  __asm__ volatile("1: rdrand %0; jnc 1b; 2: rdrand %1; jnc 2b" : "=r"(wide), "=r"(narrow)::"cc");
  printf("%lx %x\n", wide, narrow);
}

SCENARIO(rdseed) {
  if (!(Cpuid(7).ebx & bit_RDSEED)) Skip("needs rdseed");
  uint64_t value;
  __asm__ volatile("1: rdseed %0; jnc 1b" : "=r"(value)::"cc");
  printf("%lx\n", value);
}

SCENARIO(rdpid) {
  if (!(Cpuid(7).ecx & bit_RDPID)) Skip("needs rdpid");
  NeedTwoCores();
  uint64_t core;
  __asm__ volatile("rdpid %0" : "=r"(core));
  printf("%lu\n", core);
}

SCENARIO(cpuid_apic_id) {
  NeedTwoCores();
  printf("%u\n", Cpuid(1).ebx >> 24);
}

SCENARIO(time_without_vdso) { printf("%ld\n", MicrosecondsWithoutVdso()); }
