#pragma once

#include <sys/resource.h>

namespace samerun {

// Lets this process open as many descriptors as its hard limit allows.
inline void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace samerun
