// What the CPU of this machine offers a guest.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace samerun {

// The XSAVE components that this machine has and a context can hold.
std::uint64_t AvailableVectorState(bool portable);
// Of the cycle counter, measured over a millisecond.
std::uint64_t CyclesPerMicrosecond();
// Throws UserError if this CPU or kernel cannot run the agent.
void CheckMachine();
// The names of the CPU features that a guest is shown here.
std::vector<std::string> VisibleCpuFeatures(bool portable);
// Throws UserError if the file is a program for another kind of CPU.
void CheckArchitecture(const std::string& path);

}  // namespace samerun
