#include "supervisor/trace/shared_world.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "schedstore/support/error.h"

extern "C" const char samerun_agent_image[];
extern "C" const std::uint64_t samerun_agent_image_size;

namespace samerun {

SharedWorld::SharedWorld()
    : fd_(CheckCall(memfd_create("samerun-world", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                    "memfd_create")) {
  // A limit on file sizes applies to this too.
  void* memory = ftruncate(fd(), sizeof(World)) != 0
                     ? MAP_FAILED
                     : mmap(nullptr, sizeof(World), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_NORESERVE, fd(), 0);
  if (memory == MAP_FAILED) {
    throw UserError(
        Cause{"cannot reserve the memory that the guest's processes share: " + ErrnoText()},
        Remedy{"allow 4 GB more address space (ulimit -v) and file size (ulimit -f)"});
  }
  fcntl(fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
  madvise(memory, sizeof(World), MADV_DONTDUMP);
  world_ = static_cast<World*>(memory);
}

SharedWorld::~SharedWorld() { munmap(world_, sizeof(World)); }

const Thread* ThreadAt(const World& world, const Thread* agent_pointer) {
  const auto& threads = world.state.threads;
  const std::uint64_t first = kWorldAddress + reinterpret_cast<std::uint64_t>(&threads[0]) -
                              reinterpret_cast<std::uint64_t>(&world);
  const std::uint64_t slot =
      (reinterpret_cast<std::uint64_t>(agent_pointer) - first) / sizeof(Thread);
  return slot < kMaxThreads ? &threads[slot] : nullptr;
}

void GiveTurn(Control& control, std::uint32_t process_slot) {
  control.holder = process_slot;
  control.turn.at(process_slot) = 1;
  syscall(SYS_futex, &control.turn.at(process_slot), FUTEX_WAKE, 1);
}

UniqueFd CreateAgentImage() {
  UniqueFd image(
      CheckCall(memfd_create("samerun-agent", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
  CheckCall(write(image.get(), samerun_agent_image, samerun_agent_image_size), "write");
  CheckCall(fcntl(image.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW), "fcntl");
  return image;
}

std::uint64_t AgentImageSize() { return PageCeiling(samerun_agent_image_size); }

}  // namespace samerun
