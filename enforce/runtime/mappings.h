// The guest's address space. A replay maps everything at its recorded address, from the copies of
// files that the supervisor keeps in regions of kFilesFd.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"

namespace samerun::agent {

const SharedMappings& AllSharedMappings();
const SharedMapping* SharedMappingAt(std::uint64_t address);

// An mmap of anonymous memory that the guest does not see.
long MapAnonymous(const Call& call);
// In a replay: maps part of a recorded file, or zeros if `file` is 0.
void MapRecorded(std::uint64_t start, std::uint64_t size, int protection, std::uint32_t file,
                 std::uint64_t offset);
// Keeps a replay's copy of a file that is mapped shared up to date with a write to it.
void NoteFileWritten(const File& file, const Call& call, long written);

}  // namespace samerun::agent
