// The processor features that switching contexts needs. Each raises SIGILL if it is unavailable,
// whether the processor lacks it or the kernel has left it off.
#pragma once

#include <cstdint>

namespace samerun {

inline void UseFsgsbase() {
  std::uint64_t base = 0;
  asm volatile("rdfsbase %0; wrfsbase %0" : "+r"(base));
}

inline void UseAvx() { asm volatile("vzeroupper"); }

inline void UseXsave() {
  alignas(64) char area[576] = {};  // Enough for the x87 and SSE state, which mask 3 selects.
  asm volatile("xsave %0" : "+m"(area) : "a"(3), "d"(0));
}

}  // namespace samerun
