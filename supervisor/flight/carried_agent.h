// A snapshot holds the agent's stacks and variables, so only the code that made them can go on from
// it. A recording therefore carries that code. It runs in the guest's processes, confined as they
// are, under any supervisor with the same interface.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "supervisor/flight/origin.h"

namespace samerun {

inline constexpr const char* kAgentKey = "agent";

struct CarriedAgent {
  // A digest of what a supervisor and an agent must agree on. It is part of the recording format:
  // add fields at the end of `World` only, and requests at the end of their lists.
  std::uint64_t interface = 0;
  std::string release;
  std::string code;
};

CarriedAgent OwnAgent();
std::string Encode(CarriedAgent agent);
std::uint64_t HashOfAgent(std::string_view code);
// The code that took the snapshot. Throws UserError if this build cannot run it.
std::string AgentOf(const RecordingReader& recording, const FlightOrigin& origin);

}  // namespace samerun
