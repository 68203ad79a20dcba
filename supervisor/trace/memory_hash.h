// The guest's writable memory, without the agent's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "supervisor/trace/tracee.h"

namespace samerun {

using PageVisitor = std::function<void(std::uint64_t address, std::span<const std::byte> page)>;

// Visits at least the pages of a mapping that are not all zeros.
void ForEachUsedPage(const Tracee& tracee, const MapsEntry& mapping, const PageVisitor& visit);

bool IsZeros(std::span<const std::byte> page);
bool IsGuestData(const MapsEntry& mapping);

// Depends on content and addresses alone, not on how the memory is mapped or what is resident.
std::uint64_t HashMemory(const Tracee& tracee, const std::vector<MapsEntry>& mappings);
inline std::uint64_t HashMemory(const Tracee& tracee) { return HashMemory(tracee, tracee.Maps()); }

}  // namespace samerun
