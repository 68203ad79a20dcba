#include "supervisor/flight/x86_64/lane_state.h"

#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "supervisor/snapshot/x86_64/injection.h"
#include "supervisor/snapshot/x86_64/vector_area.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

// The agent leaves the vector registers alone, so those of its last thread are still in the CPU.
struct SavedLane {
  user_regs_struct general;
  std::array<std::uint64_t, kVectorStateSize / 8> vectors;
};

}  // namespace

std::string SaveLane(const Tracee& tracee) {
  SavedLane lane{Registers(tracee).raw(), {}};
  const std::vector<char> area = ReadVectorArea(tracee);
  std::memcpy(lane.vectors.data(), area.data(), std::min(area.size(), sizeof lane.vectors));
  return {reinterpret_cast<const char*>(&lane), sizeof lane};
}

bool RestoreLane(const Tracee& tracee, const std::string& saved, std::uint64_t vector_state) {
  SavedLane lane{};
  if (saved.size() != sizeof lane) return false;
  std::memcpy(&lane, saved.data(), sizeof lane);
  Registers registers(tracee);
  registers.raw() = lane.general;
  // One that slept until its turn sees its wait fail, and waits again.
  registers.set_result(registers.number());
  if (tracee.Load(registers.lane()).value_or(Lane{}).cycles_trapped) {
    InjectCall(tracee, SYS_prctl, {PR_SET_TSC, PR_TSC_SIGSEGV});
  }
  registers.Apply(tracee);
  lane.vectors[kComponentsAt / sizeof lane.vectors[0]] &= vector_state;
  std::vector<char> area = ReadVectorArea(tracee);
  std::memcpy(area.data(), lane.vectors.data(), std::min(area.size(), sizeof lane.vectors));
  return WriteVectorArea(tracee, area);
}

}  // namespace samerun
