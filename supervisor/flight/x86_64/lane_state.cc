#include "supervisor/flight/x86_64/lane_state.h"

#include <elf.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cstring>

#include "supervisor/snapshot/x86_64/injection.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

// The agent leaves the vector registers alone, so those of its last thread are still in the CPU.
struct SavedLane {
  user_regs_struct general;
  std::array<std::uint64_t, kVectorStateSize / 8> vectors;
};

constexpr std::size_t kComponentsWord = 512 / 8;  // In XSAVE's header.

// The kernel takes back only an area of the size that this CPU has.
std::vector<std::uint64_t> ReadVectors(const Tracee& tracee) {
  std::vector<std::uint64_t> area(4096);
  iovec all{area.data(), area.size() * 8};
  ptrace(PTRACE_GETREGSET, tracee.pid(), NT_X86_XSTATE, &all);
  area.resize(all.iov_len / 8);
  return area;
}

}  // namespace

std::string SaveLane(const Tracee& tracee) {
  SavedLane lane{Registers(tracee).raw(), {}};
  const std::vector<std::uint64_t> area = ReadVectors(tracee);
  std::copy_n(area.begin(), std::min(area.size(), lane.vectors.size()), lane.vectors.begin());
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
  lane.vectors[kComponentsWord] &= vector_state;
  std::vector<std::uint64_t> area = ReadVectors(tracee);
  std::copy_n(lane.vectors.begin(), std::min(area.size(), lane.vectors.size()), area.begin());
  iovec all{area.data(), area.size() * 8};
  return ptrace(PTRACE_SETREGSET, tracee.pid(), NT_X86_XSTATE, &all) == 0;
}

}  // namespace samerun
