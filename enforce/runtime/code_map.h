// The code that this process has mapped, so that an address can be named as a site.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"

namespace samerun::agent {

Site SiteAt(std::uint64_t address);
// Whether the address may be in a trampoline.
bool InTrampoline(std::uint64_t address);
// Has the supervisor patch a file's code that was just mapped.
void NoteCodeMapped(std::uint32_t file, std::uint64_t start, std::uint64_t end,
                    std::uint64_t offset);
// The guest can now run code that no file holds.
void NoteGeneratedCode();
void NoteUnmapped(std::uint64_t start, std::uint64_t end);

}  // namespace samerun::agent
