#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "enforce/patch/x86_64/site_abi.h"

namespace samerun {

// A condition of a kSeek site. Witnesses are tested in order, and memory must be readable.
struct Witness {
  enum Kind : std::uint8_t { kRegister, kMemory } kind;
  std::uint64_t where;  // A register, numbered as in the encoding, or an address.
  std::uint32_t value;  // The low 32 bits.
  friend bool operator==(const Witness&, const Witness&) = default;
};

struct SiteRequest {
  std::uint64_t address;
  SiteKind kind;
  std::uint32_t tag = 0;
  std::array<std::uint64_t, 2> detail{};
  std::vector<Witness> witnesses{};
  // A trap is far quicker to plant than a jump, so it suits a site that may never be reached.
  bool trap_only = false;
  friend bool operator==(const SiteRequest&, const SiteRequest&) = default;
};

}  // namespace samerun
