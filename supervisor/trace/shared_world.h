// The supervisor's view of the memory that it shares with the agent.
#pragma once

#include <cstdint>
#include <string_view>

#include "enforce/shared/world.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {

// The guest can write all of it: use no pointer from it, and bound every index.
class SharedWorld {
 public:
  SharedWorld();
  SharedWorld(const SharedWorld&) = delete;
  SharedWorld& operator=(const SharedWorld&) = delete;
  ~SharedWorld();

  int fd() const { return fd_.get(); }
  World& operator*() const { return *world_; }
  World* operator->() const { return world_; }

 private:
  UniqueFd fd_;
  World* world_;
};

// The thread that one of the agent's pointers stands for, or null.
const Thread* ThreadAt(const World& world, const Thread* agent_pointer);

// Makes it this process's turn, and wakes its lane.
void GiveTurn(Control& control, std::uint32_t process_slot);

inline constexpr std::uint64_t kAgentImageSize = kAgentData - kAgentBase;

// The code of this build's agent.
std::string_view AgentImage();
// A sealed file of kAgentImageSize bytes that starts with an agent's code.
UniqueFd CreateAgentImage(std::string_view code = AgentImage());

}  // namespace samerun
