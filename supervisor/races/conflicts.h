// The accesses whose order can change what a guest does.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "schedstore/format/schedule.h"

namespace samerun {

// An instruction that touched bytes which another thread touched too, one of the two writing. For
// memcpy and its like, the instruction that calls them.
struct ConflictingSite {
  Site site;
  bool is_write = false;
  bool is_atomic = false;
  // The 8-byte words in which it conflicted, sorted, and at most kMaxLocations of them. The numbers
  // are addresses with the process or shared object in the top bits: only compare them.
  std::vector<std::uint64_t> locations;

  static constexpr std::size_t kMaxLocations = 64;
};

// Replays the recording once, and returns the sites in order, whether or not synchronization orders
// their accesses. The C library's own are left out. Throws UserError if it cannot be replayed.
std::vector<ConflictingSite> FindConflictingSites(const std::string& recording);

}  // namespace samerun
