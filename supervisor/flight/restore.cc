#include "supervisor/flight/restore.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>

#include "schedstore/support/bytes.h"
#include "supervisor/flight/x86_64/lane_state.h"
#include "supervisor/report/recording_header.h"
#include "supervisor/trace/memory_hash.h"

namespace samerun {
namespace {

using Descriptors = std::array<int, kOwnFdCount>;

void Require(bool done, const std::string& what) {
  if (done) return;
  throw UserError(Cause{"cannot restore " + what + " from the recording's snapshot"},
                  Remedy{"use an intact copy of the file, and allow the guest its memory"});
}

// `write` gets each run of pages that are not all zeros.
void ReadBlocks(const RecordingReader& recording, const Blocks& blocks,
                const std::function<bool(std::uint64_t, std::span<const std::byte>)>& write) {
  for (const auto& [start, key] : blocks) {
    const std::string value = ReadValue(recording, key.c_str());
    const std::span bytes = AsBytes(value);
    Require(bytes.size() <= kBlockSize && bytes.size() % kPageSize == 0, "a block");
    for (std::size_t first = 0, end = 0; first < bytes.size(); first = end + kPageSize) {
      end = first;
      while (end < bytes.size() && !IsZeros(bytes.subspan(end, kPageSize))) end += kPageSize;
      Require(end == first || write(start + first, bytes.subspan(first, end - first)),
              fmt::format("the memory at {:#x}", start + first));
    }
  }
}

void RestoreFile(const RecordingReader& recording, const Blocks& blocks, int fd, FileRange range) {
  SparseImage(range).WriteTo(fd);
  ReadBlocks(recording, blocks, [&](std::uint64_t offset, std::span<const std::byte> bytes) {
    return offset >= range.start && offset < range.end && bytes.size() <= range.end - offset &&
           pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)) == std::ssize(bytes);
  });
}

// Files are not mapped again: their pages are in the snapshot like any others.
void RestoreMappings(const Tracee& tracee, const SavedProcess& process, std::uint64_t files_fd) {
  for (const SavedMapping& mapping : process.mappings) {
    const std::uint64_t size = mapping.end - mapping.start;
    const std::uint64_t flags = MAP_FIXED | MAP_NORESERVE |
                                (mapping.shared_at != 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);
    const std::uint64_t start =
        InjectCall(tracee, SYS_mmap,
                   {mapping.start, size, static_cast<std::uint64_t>(mapping.protection), flags,
                    files_fd, mapping.shared_at});
    Require(start == mapping.start, fmt::format("the mapping at {:#x}", mapping.start));
    if (mapping.dont_fork) InjectCall(tracee, SYS_madvise, {start, size, MADV_DONTFORK});
    if (mapping.wipe_on_fork) InjectCall(tracee, SYS_madvise, {start, size, MADV_WIPEONFORK});
  }
}

// The guest may have pushed the agent's descriptors aside, even onto each other's numbers.
void MoveOwnDescriptors(const Tracee& tracee, const Descriptors& from, const Descriptors& to) {
  const auto move = [&tracee](std::uint64_t source, std::uint64_t target) {
    InjectCall(tracee, SYS_dup2, {source, target});
    InjectCall(tracee, SYS_close, {source});
  };
  if (from == to) return;
  Descriptors spare{};
  for (int i = 0, fd = STDERR_FILENO + 1; i < kOwnFdCount; ++i, ++fd) {
    while (std::ranges::count(from, fd) + std::ranges::count(to, fd) > 0) ++fd;
    move(from[i], spare[i] = fd);
  }
  for (int i = 0; i < kOwnFdCount; ++i) move(spare[i], to[i]);
}

void RestoreProcess(Tracee& tracee, const SavedProcess& process, const RecordingReader& recording,
                    const World& world, const Descriptors& stub_fds, Session& session) {
  tracee.AttachMemory(std::make_shared<Patcher>(Patcher::FromBytes(process.patcher)));
  RestoreMappings(tracee, process, stub_fds[kFilesFd]);
  ReadBlocks(recording, process.memory, std::bind_front(&Tracee::Write, &tracee));
  MoveOwnDescriptors(tracee, stub_fds, world.state.processes[process.slot].own_fds);
  Require(RestoreLane(tracee, process.registers, world.setup.vector_state), "the registers");
  for (const auto& [file, start, end, bias] : process.modules) {
    const MappedModule mapping{session.ModuleOf(file), start, end, bias};
    Require(mapping.module != nullptr, fmt::format("the code at {:#x}", start));
    tracee.patcher().AddModule(mapping);
    tracee.patcher().PlantAll(tracee, session.ExtraSites(tracee, mapping));
  }
}

void ReplaceStub(Tracee& stub, const Descriptors& stub_fds, const FlightOrigin& origin,
                 const RecordingReader& recording, Supervisor& supervisor, Session& session) {
  World& world = supervisor.world();
  InjectCall(stub, SYS_munmap, {0, kAgentBase});
  InjectCall(stub, SYS_munmap, {kAgentEnd, kUserSpaceEnd - kAgentEnd});
  std::vector<pid_t> pids;
  pids.reserve(origin.processes.size());
  while (pids.size() < origin.processes.size()) pids.push_back(ForkStopped(stub, {})->pid());
  prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
  supervisor.Remove(stub);
  for (std::size_t i = 0; const SavedProcess& process : origin.processes) {
    RestoreProcess(supervisor.Adopt(std::make_unique<Tracee>(pids[i++], process.slot)), process,
                   recording, world, stub_fds, session);
    for (const SavedMapping& mapping : process.mappings) {
      world.control.fork_advised |= mapping.dont_fork || mapping.wipe_on_fork;
    }
  }
  world.control.snapshot_wanted = false;
  world.control.holder = origin.holder;
  world.control.journal.limit = world.control.journal.cursor = origin.position;
}

}  // namespace

void RestoreOrigin(const FlightOrigin& origin, const RecordingReader& recording,
                   Supervisor& supervisor, Session& session, SharedFiles files) {
  RestoreFile(recording, origin.state, files.world, kStateRange);
  RestoreFile(recording, origin.shared, files.regions, kSharedRegionsRange);
  ReplaceStub(*supervisor.Holder(), supervisor.world().setup.own_fds, origin, recording, supervisor,
              session);
}

void RestoreReplay(const FlightOrigin& origin, const RecordingReader& blocks,
                   Supervisor& supervisor, Session& session, SharedFiles files) {
  World& world = supervisor.world();
  Tracee& stub = *supervisor.Holder();
  const Descriptors stub_fds = world.state.processes[stub.slot()].own_fds;
  for (std::uint32_t slot = 0; slot < kMaxProcesses; ++slot) {
    Tracee* const other = supervisor.TraceeIn(slot);
    if (other != nullptr && other != &stub) supervisor.Remove(*other);
  }
  RestoreFile(blocks, origin.state, files.world, {0, PageCeiling(sizeof(World))});
  RestoreFile(blocks, origin.shared, files.regions, kSharedRegionsRange);
  // This session may not have unpacked the files that the other had.
  for (std::uint64_t& loaded : world.control.loaded_regions) {
    if (loaded >> 32 < kFirstSharedRegion) loaded = 0;
  }
  ReplaceStub(stub, stub_fds, origin, blocks, supervisor, session);
  for (const auto& [pid, tracee] : supervisor.tracees()) {
    if (tracee->slot() != origin.holder) tracee->Resume();
  }
}

}  // namespace samerun
