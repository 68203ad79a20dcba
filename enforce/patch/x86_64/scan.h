// Searches of raw code bytes. They decode nothing, so they find too much and miss nothing.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "enforce/patch/elf_image.h"

namespace samerun {

// Where the opcode of a pause, rdtsc, rdtscp, cpuid, rdrand, rdseed or rdpid may be.
std::vector<std::uint64_t> FindSiteOpcodes(const Region& code);

// The indexes of the bytes that may be a lock prefix or the opcode of xchg.
std::vector<std::size_t> FindLockBytes(const Region& code);

// For each byte of `into`, whether a call or jump with a 32-bit distance in `code` may lead there.
std::vector<bool> FindFarTargets(std::span<const Region> code, const Region& into);

// The places near [start, end) where a short branch into that range may have its opcode.
std::vector<std::uint64_t> FindShortBranches(const Region& code, std::uint64_t start,
                                             std::uint64_t end);

}  // namespace samerun
