#pragma once

#include "schedstore/format/schedule.h"

namespace samerun {

// No other thread can tell whether it ran just before such a step or just after, unless it makes a
// call that may give up. The order of a lock's releases follows from that of its acquisitions.
constexpr bool Commutes(Operation operation) {
  using enum Operation;
  return operation == kMutexUnlock || operation == kRwUnlock || operation == kSpinUnlock ||
         operation == kCreate || operation == kJoin;
}

}  // namespace samerun
