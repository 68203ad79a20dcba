#include "supervisor/trace/shared_world.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "schedstore/support/error.h"

extern "C" const char samerun_agent_image[];
extern "C" const std::uint64_t samerun_agent_image_size;

namespace samerun {

namespace {

[[noreturn]] void FailToReserve() {
  throw UserError(
      Cause{"cannot reserve the memory that the guest's processes share: " + ErrnoText()},
      Remedy{"allow 4 GB more address space (ulimit -v) and file size (ulimit -f)"});
}

void* MapShared(int fd, std::uint64_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  if (memory == MAP_FAILED) FailToReserve();
  return memory;
}

UniqueFd CreateMemoryFile(const char* name, std::uint64_t size) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (limit.rlim_cur >= size) {
    UniqueFd file(CheckCall(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
    CheckCall(ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
    return file;
  }
  // The limit on file sizes spares the file behind an anonymous mapping, which root may open.
  void* memory = MapShared(-1, size);
  const auto start = reinterpret_cast<std::uint64_t>(memory);
  const std::string path =
      fmt::format("/proc/self/map_files/{:x}-{:x}", start, start + PageCeiling(size));
  UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  munmap(memory, size);
  errno = EFBIG;
  if (!file) FailToReserve();
  return file;
}

}  // namespace

SharedWorld::SharedWorld()
    : fd_(CreateMemoryFile("samerun-world", sizeof(World))),
      world_(static_cast<World*>(MapShared(fd(), sizeof(World)))) {
  fcntl(fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
  madvise(world_, sizeof(World), MADV_DONTDUMP);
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

std::string_view AgentImage() { return {samerun_agent_image, samerun_agent_image_size}; }

UniqueFd CreateAgentImage(std::string_view code) {
  const UniqueFd image = CreateMemoryFile("samerun-agent", kAgentImageSize);
  void* memory = MapShared(image.get(), kAgentImageSize);
  code.copy(static_cast<char*>(memory), kAgentImageSize);
  munmap(memory, kAgentImageSize);
  // A process that has dropped its rights must not be able to change the code of one that has not.
  fcntl(image.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW);
  fchmod(image.get(), 0500);
  return UniqueFd(CheckCall(
      open(fmt::format("/proc/self/fd/{}", image.get()).c_str(), O_RDONLY | O_CLOEXEC), "open"));
}

}  // namespace samerun
