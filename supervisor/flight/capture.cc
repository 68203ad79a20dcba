#include "supervisor/flight/capture.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "schedstore/support/bytes.h"
#include "supervisor/flight/carried_agent.h"
#include "supervisor/flight/x86_64/lane_state.h"
#include "supervisor/trace/memory_hash.h"
#include "supervisor/trace/shared_world.h"

namespace samerun {
namespace {

// Gathers pages, which come in order, into blocks.
class BlockWriter {
 public:
  explicit BlockWriter(const Capture::StoreBlock& store) : store_(store) {}

  void Add(std::uint64_t address, std::span<const std::byte> page) {
    if (address - start_ >= kBlockSize) Flush();
    start_ = address / kBlockSize * kBlockSize;
    if (IsZeros(page)) return;
    // Zeros at the end are left out.
    bytes_.resize(address - start_);
    bytes_ += AsText(page);
  }
  Blocks Finish() {
    Flush();
    return std::move(blocks_);
  }

 private:
  void Flush() {
    if (!bytes_.empty()) blocks_[start_] = store_(bytes_);
    bytes_.clear();
  }

  const Capture::StoreBlock& store_;
  std::uint64_t start_ = 0;
  std::string bytes_;
  Blocks blocks_;
};

// A replay has its own agent code and world, no helpers, and no use for the kernel's pages.
bool IsSaved(const MapsEntry& mapping) {
  if (InAgent(mapping.start)) return mapping.start >= kAgentData && mapping.start < kWorldAddress;
  return !mapping.path.starts_with("[v");
}

// Servers reserve terabytes that they never touch, so the search ends with the last used page.
void AddPrivatePages(const Tracee& tracee, const MapsEntry& mapping, BlockWriter& blocks) {
  constexpr std::uint64_t kStride = 256 * kMiB;
  std::uint64_t found = 0;
  // Pages that were only read are present, but do not count as used.
  const auto add = [&](std::uint64_t address, std::span<const std::byte> page) {
    if (!IsZeros(page)) found += kPageSize;
    blocks.Add(address, page);
  };
  for (MapsEntry part = mapping; part.start < mapping.end; part.start = part.end) {
    if (mapping.inode == 0 && found >= mapping.used) return;
    part.end = std::min(mapping.end, part.start + kStride);
    ForEachUsedPage(tracee, part, add);
  }
}

std::uint32_t FileOf(const ModuleFiles& files, const Module& module) {
  const auto found = std::ranges::find_if(files, [&module](const auto& file) {
    return file.second != nullptr && file.second->id() == module.id() &&
           file.second->bytes().size() == module.bytes().size();
  });
  return found != files.end() ? found->first : 0;
}

std::vector<SharedMapping> ReadShared(const Tracee& tracee, TraceePtr<SharedMappings> list) {
  static const auto copy = std::make_unique<SharedMappings>();
  const std::span bytes = std::as_writable_bytes(std::span(copy.get(), 1));
  const std::size_t header = reinterpret_cast<std::byte*>(copy->begin()) - bytes.data();
  tracee.Read(list.address, bytes.first(header));
  tracee.Read(list.address, bytes.first(header + copy->size() * sizeof(SharedMapping)));
  return {copy->begin(), copy->end()};
}

}  // namespace

std::unique_ptr<Capture> Capture::Take(Supervisor& supervisor, TraceePtr<SharedMappings> shared,
                                       Forks& forks) {
  if (!Snapshot::IsPossible(supervisor)) return nullptr;
  std::erase_if(forks,
                [&](const auto& fork) { return !supervisor.tracees().contains(fork.first); });
  auto capture = std::make_unique<Capture>();
  for (const auto& [pid, tracee] : supervisor.tracees()) {
    if (tracee.get() == supervisor.Holder()) {
      capture->Add(supervisor, *tracee, shared, forks);
      continue;
    }
    const std::unique_ptr<Tracee, std::function<void(Tracee*)>> resume(
        tracee.get(), [&supervisor](Tracee* halted) { supervisor.Continue(*halted); });
    if (!Halt(*tracee)) return nullptr;
    capture->Add(supervisor, *tracee, shared, forks);
  }
  const World& world = supervisor.world();
  CopyPages(world.setup.own_fds[kWorldFd], kStateRange, capture->state_);
  capture->NotePosition(world.control);
  return capture;
}

std::unique_ptr<Capture> Capture::OfReplay(Supervisor& supervisor, SharedFiles files) {
  auto capture = std::make_unique<Capture>();
  for (FrozenProcess& frozen : FreezeReplay(supervisor)) {
    Process& process = capture->processes_.emplace_back(Process{std::move(frozen), "", 0, {}});
    process.registers = SaveLane(process.frozen.tracee());
    for (const MapsEntry& entry : process.frozen.tracee().Maps()) {
      if (entry.shared) process.shared_at[entry.start] = entry.offset;
    }
  }
  for (const FileRange range : WorldRanges()) CopyPages(files.world, range, capture->state_);
  CopyPages(files.regions, kSharedRegionsRange, capture->shared_);
  capture->NotePosition(supervisor.world().control);
  return capture;
}

void Capture::CopyPages(int fd, FileRange range, Pages& pages) {
  ForEachDataPage(fd, range, [&](std::uint64_t offset, std::span<const std::byte> page) {
    std::ranges::copy(page, pages[offset].begin());
  });
}

void Capture::NotePosition(const Control& control) {
  origin_.agent = HashOfAgent(AgentImage());
  origin_.position = control.journal.cursor;
  origin_.holder = control.holder;
}

void Capture::Add(Supervisor& supervisor, Tracee& tracee, TraceePtr<SharedMappings> shared,
                  Forks& forks) {
  const SignalSink post = [&](const siginfo_t& info) { supervisor.PostSignal(tracee, info); };
  for (; const auto fork = forks.extract(tracee.pid());) {
    InjectCall(tracee, SYS_wait4,
               {static_cast<std::uint64_t>(fork.mapped()), 0, __WCLONE | WNOHANG}, post);
  }
  rlimit stack{};
  prlimit(tracee.pid(), RLIMIT_STACK, nullptr, &stack);
  Process& process =
      processes_.emplace_back(Process{{tracee, {0, supervisor.world().control.fork_advised, post}},
                                      SaveLane(tracee),
                                      LargestStack(stack.rlim_cur),
                                      {}});
  forks.emplace(tracee.pid(), process.frozen.tracee().pid());
  // A connection that the guest closes must close.
  InjectCall(process.frozen.tracee(), SYS_close_range, {0, ~0U});
  for (const SharedMapping& mapping : ReadShared(tracee, shared)) {
    const std::uint64_t offset =
        RegionOf(supervisor.world().state, mapping.object) * kRegionSize + mapping.offset;
    process.shared_at[mapping.start] = offset;
    CopyShared(tracee, mapping, offset);
  }
}

std::uint64_t Capture::RegionOf(const State& state, std::uint64_t object) {
  const auto* known = std::ranges::find(state.shared_inodes, object);
  if (known != state.shared_inodes.end()) {
    return kFirstSharedRegion + (known - state.shared_inodes.begin());
  }
  return regions_.try_emplace(object, kFirstRestoredRegion + regions_.size()).first->second;
}

void Capture::CopyShared(const Tracee& tracee, const SharedMapping& mapping, std::uint64_t offset) {
  if (!copied_.emplace(offset, mapping.end - mapping.start).second) return;
  ForEachUsedPage(tracee, {.start = mapping.start, .end = mapping.end, .inode = 1},
                  [&](std::uint64_t address, std::span<const std::byte> page) {
                    if (IsZeros(page)) return;
                    std::ranges::copy(page, shared_[offset + address - mapping.start].begin());
                  });
}

void Capture::Discard() const {
  for (const Process& process : processes_) process.frozen.Kill();
}

FlightOrigin Capture::Write(const ModuleFiles& files, const StoreBlock& store) const {
  const auto write = [&store](const Pages& pages) {
    BlockWriter blocks(store);
    for (const auto& [offset, page] : pages) blocks.Add(offset, page);
    return blocks.Finish();
  };
  FlightOrigin origin = origin_;
  origin.state = write(state_);
  origin.shared = write(shared_);
  for (const Process& process : processes_) {
    origin.processes.push_back(WriteProcess(process, files, store));
  }
  return origin;
}

SavedProcess Capture::WriteProcess(const Process& process, const ModuleFiles& files,
                                   const StoreBlock& store) {
  const Tracee& tracee = process.frozen.tracee();
  SavedProcess saved{tracee.slot(), process.registers, {}, {}, {}, tracee.patcher().ToBytes()};
  BlockWriter blocks(store);
  for (const MapsEntry& entry : tracee.DetailedMaps()) {
    if (!IsSaved(entry)) continue;
    SavedMapping mapping{entry.start, entry.end,       entry.protection,
                         0,           entry.dont_fork, entry.wipe_on_fork};
    if (auto shared = process.shared_at.upper_bound(entry.start);
        entry.shared && shared-- != process.shared_at.begin()) {
      mapping.shared_at = shared->second + entry.start - shared->first;
    } else {
      AddPrivatePages(tracee, entry, blocks);
    }
    if (entry.path == "[stack]" && !saved.mappings.empty()) {
      mapping.start =
          std::clamp(entry.end - process.stack_size, saved.mappings.back().end, entry.start);
    }
    saved.mappings.push_back(mapping);
  }
  saved.memory = blocks.Finish();
  // The memory of a process that has died reads as zeros.
  if (saved.mappings.empty() || !tracee.Load(TraceePtr<char>{kGate})) {
    throw UserError(Cause{"the copy of a process was killed"}, Remedy{"free some memory"});
  }
  for (const MappedModule& mapping : tracee.patcher().modules()) {
    saved.modules.push_back(
        {FileOf(files, *mapping.module), mapping.start, mapping.end, mapping.bias});
  }
  return saved;
}

}  // namespace samerun
