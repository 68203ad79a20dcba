#include <sys/mman.h>
#include <sys/shm.h>

#include <algorithm>

#include "enforce/runtime/clock.h"
#include "enforce/runtime/code_map.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/mappings.h"

namespace samerun::agent {
namespace {

SharedMappings shared_mappings;
std::uint64_t program_break;

constexpr std::uint64_t kRegionLimit = 1 << 23;

bool TouchesAgent(std::uint64_t start, std::uint64_t size) {
  return start < kAgentEnd && start + size > kAgentBase;
}

void Expect(long result, std::uint64_t recorded) {
  if (Word(result) != recorded) journal::Diverge(Divergence::kAddress, recorded, result);
}

void Forget(std::uint64_t start, std::uint64_t size) {
  const std::uint64_t end = start + PageCeiling(size);
  NoteUnmapped(start, end);
  for (std::uint32_t i = shared_mappings.size(); i-- > 0;) {
    SharedMapping& mapping = shared_mappings[i];
    if (mapping.start >= end || mapping.end <= start) continue;
    if (mapping.end > end) {
      shared_mappings.PushBack(
          {end, mapping.end, mapping.object, mapping.offset + end - mapping.start, mapping.named});
    }
    mapping.end = std::max(start, mapping.start);
  }
  shared_mappings.EraseIf(
      [](const SharedMapping& mapping) { return mapping.start == mapping.end; });
}

std::uint64_t SharedRegion(std::uint64_t object) {
  auto& inodes = state.shared_inodes;
  const std::uint64_t index = std::ranges::find(inodes, object) - inodes.begin();
  if (index == inodes.size() && !inodes.PushBack(object)) {
    return kFirstSharedRegion + inodes.size() + object % (kRegionLimit / 4);
  }
  return kFirstSharedRegion + index;
}

// `fresh` overwrites what the guest has stored in the region since it was last loaded.
void MapRegion(const Call& call, std::uint64_t start, std::uint32_t file, std::uint64_t region,
               bool fresh) {
  std::uint64_t& loaded = control.loaded_regions[region % control.loaded_regions.size()];
  if (file != 0 && (fresh || loaded != (region << 32 | file)))
    Ask(Request::kLoadFile, file, region);
  loaded = region << 32 | file;
  const int sharing = region >= kFirstSharedRegion ? MAP_SHARED : MAP_PRIVATE;
  Expect(Raw(SYS_mmap, start, call[1], call[2], sharing | MAP_FIXED | MAP_NORESERVE,
             OwnFd(kFilesFd), region * kRegionSize + call[5]),
         start);
}

// The supervisor's id for the file's present content; 0 for a device such as /dev/zero.
std::uint32_t IdentifyFile(int fd, const struct stat& status) {
  if (!S_ISREG(status.st_mode)) return 0;
  const std::uint64_t stamp = StampOf(status);
  KnownFile& known = control.known_files[stamp % control.known_files.size()];
  if (known.stamp == stamp) return known.id;
  const auto id = static_cast<std::uint32_t>(Ask(Request::kOpenFile, fd));
  if (IsSettled(status, LiveClock(CLOCK_REALTIME))) known = {stamp, id};
  return id;
}

void NoteFileMapped(const Call& call, std::uint64_t start) {
  const bool shared = (call[3] & MAP_TYPE) != MAP_PRIVATE;
  const bool code = (call[2] & PROT_EXEC) != 0 && !shared;
  const bool writable = (call[2] & PROT_WRITE) != 0;
  std::uint32_t file = 0;
  std::uint64_t object = 0;
  if (!Replaying() && (shared || code || Journaling())) {
    struct stat status {};
    Raw(SYS_fstat, call[4], &status);
    // Stores through a mapping need not change a file's timestamps.
    if (shared && writable) status.st_ctim.tv_sec = INT32_MAX;
    if (code || Journaling()) file = IdentifyFile(call.Int(4), status);
    object = S_ISREG(status.st_mode) ? Mix(status.st_dev, status.st_ino) : 0;
  }
  journal::Begin(Tag::kMapping);
  file = journal::Number(file);
  object = shared ? journal::Number(object) : 0;
  journal::End();
  const bool named = object != 0;
  if (shared && !named) object = ~++state.anonymous_objects;
  const std::uint64_t region = shared && Journaling() ? SharedRegion(object) : file;
  if (Replaying() && region != 0) {
    MapRegion(call, start, file, region, shared && writable);
  } else if (Replaying()) {
    MapRecorded(start, call[1], call.Int(2), 0, 0);
  }
  const std::uint64_t end = start + PageCeiling(call[1]);
  if (shared) shared_mappings.PushBack({start, end, object, call[5], named});
  if (code) NoteCodeMapped(file, start, end, call[5]);
}

}  // namespace

const SharedMappings& AllSharedMappings() { return shared_mappings; }

const SharedMapping* SharedMappingAt(std::uint64_t address) {
  for (const SharedMapping& mapping : shared_mappings) {
    if (address >= mapping.start && address < mapping.end) return &mapping;
  }
  return nullptr;
}

void MapRecorded(std::uint64_t start, std::uint64_t size, int protection, std::uint32_t file,
                 std::uint64_t offset) {
  if (file != 0) {
    MapRegion(MakeCall(SYS_mmap, 0, size, protection, 0, 0, offset), start, file, file, false);
    return;
  }
  Expect(Raw(SYS_mmap, start, size, protection,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0),
         start);
}

long MapAnonymous(const Call& call) {
  const long start = Pass(call);
  if (control.restorable && !Failed(start) && (call[3] & MAP_TYPE) != MAP_PRIVATE) {
    const std::uint64_t region = kRegionLimit - 2 - state.anonymous_objects % (kRegionLimit / 8);
    MapRegion(call.With(5, 0), start, 0, region, false);
  } else if (Replaying() && !Failed(start)) {
    const int flags = call.Int(3) & (MAP_TYPE | MAP_GROWSDOWN);
    Expect(Raw(SYS_mmap, start, call[1], call[2], flags | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE,
               -1, 0),
           start);
  }
  return start;
}

long Mmap(const Call& call) {
  const bool fixed = (call[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != 0;
  const bool touches_agent = TouchesAgent(call[0], call[1]);
  if (fixed && touches_agent) return -ENOMEM;
  const Call placed = touches_agent ? call.With(0, 0) : call;
  const bool anonymous = (call[3] & MAP_ANONYMOUS) != 0;
  const bool shared = (call[3] & MAP_TYPE) != MAP_PRIVATE;
  const long start = anonymous ? MapAnonymous(placed) : Pass(placed);
  if (Failed(start)) return start;
  if (fixed) Forget(start, call[1]);
  if (!anonymous) {
    NoteFileMapped(call, start);
  } else if (shared) {
    shared_mappings.PushBack(
        {Word(start), start + PageCeiling(call[1]), ~++state.anonymous_objects, 0, false});
  }
  if ((anonymous || shared) && (call[2] & PROT_EXEC) != 0) NoteGeneratedCode();
  return start;
}

long Munmap(const Call& call) {
  const long result = ChangeMemory(call);
  if (result == 0) Forget(call[0], call[1]);
  return result;
}

long Mremap(const Call& call) {
  if (TouchesAgent(call[0], call[1])) return -EFAULT;
  const long start = Pass(call);
  if (Failed(start)) return start;
  if (Replaying()) {
    const int moved = Word(start) != call[0] ? MREMAP_MAYMOVE | MREMAP_FIXED : 0;
    Expect(Raw(SYS_mremap, call[0], call[1], call[2], (call[3] & MREMAP_DONTUNMAP) | moved, start),
           start);
  }
  const SharedMapping* old = SharedMappingAt(call[0]);
  const SharedMapping mapping = old != nullptr ? *old : SharedMapping{};
  Forget(call[0], call[1]);
  if (old != nullptr) {
    shared_mappings.PushBack({Word(start), start + PageCeiling(call[2]), mapping.object,
                              mapping.offset + call[0] - mapping.start, mapping.named});
  }
  return start;
}

// munmap, mprotect and madvise.
long ChangeMemory(const Call& call) {
  if (TouchesAgent(call[0], call[1])) return -ENOMEM;
  // MADV_FREE leaves it to the kernel whether and when the memory turns to zeros.
  const bool lazy = call.number == SYS_madvise && call.Int(2) == MADV_FREE && Journaling();
  const Call made = lazy ? call.With(2, MADV_DONTNEED) : call;
  if (call.number == SYS_madvise &&
      (call.Int(2) == MADV_DONTFORK || call.Int(2) == MADV_WIPEONFORK)) {
    control.fork_advised = true;
  }
  const long result = Pass(made);
  // One that ran into a hole has changed the part before it.
  if (Replaying() && (result == 0 || result == -ENOMEM)) Gate(made.number, made.arguments);
  if (call.number == SYS_mprotect && (call[2] & PROT_EXEC) != 0) NoteGeneratedCode();
  return result;
}

long Brk(const Call& call) {
  const std::uint64_t result = Pass(call);
  const std::uint64_t old_end = PageCeiling(program_break != 0 ? program_break : result);
  const std::uint64_t end = PageCeiling(result);
  if (Replaying() && end > old_end)
    MapRecorded(old_end, end - old_end, PROT_READ | PROT_WRITE, 0, 0);
  if (Replaying() && end < old_end) Raw(SYS_munmap, end, old_end - end);
  program_break = result;
  return static_cast<long>(result);
}

// Locking the agent's address range at once would take gigabytes.
long LockAllMemory(const Call& call) {
  return Pass(call[0] == 0 ? call : call.With(0, call[0] | MCL_ONFAULT));
}

long Mincore(const Call& call) {
  return PassWith(call.With(3, PageCeiling(call[1]) / kPageSize), {Counted(2, 3)});
}

long GetMemoryPolicy(const Call& call) {
  const std::uint64_t words = call[2] == 0 ? 0 : (call[2] + 62) / 64;
  return PassWith(call.With(5, words), {Struct<int>(0), Counted(1, 5, sizeof(long))});
}

// A replay shows a segment as zeros at first, so one that an outside process has filled diverges.
long AttachSegment(const Call& call) {
  const long start = Pass(call);
  if (Failed(start)) return start;
  shmid_ds status{};
  PassWith(MakeCall(SYS_shmctl, call[0], IPC_STAT, &status), {Struct<shmid_ds>(2)});
  const std::uint64_t size = PageCeiling(status.shm_segsz);
  const std::uint64_t object = Mix(0, call.Int(0));
  const std::uint64_t region = Journaling() ? SharedRegion(object) : 0;
  if (Replaying()) {
    const int protection = (call[2] & SHM_RDONLY) != 0 ? PROT_READ : PROT_READ | PROT_WRITE;
    MapRegion(MakeCall(SYS_mmap, 0, size, protection), start, 0, region, false);
  }
  shared_mappings.PushBack({Word(start), start + size, object, 0, true});
  return start;
}

long DetachSegment(const Call& call) {
  const long result = Pass(call);
  if (const SharedMapping* mapping = result == 0 ? SharedMappingAt(call[0]) : nullptr) {
    const std::uint64_t size = mapping->end - call[0];
    if (Replaying()) Raw(SYS_munmap, call[0], size);
    Forget(call[0], size);
  }
  return result;
}

void NoteFileWritten(const File& file, const Call& call, long written) {
  if (!Journaling() || written <= 0 || std::ranges::count(state.shared_inodes, file.inode) == 0) {
    return;
  }
  const bool positioned = call.number != SYS_write && call.number != SYS_writev && call[3] != ~0UL;
  std::uint64_t offset = positioned ? call[3] : Kernel(SYS_lseek, call[0], 0, SEEK_CUR) - written;
  if (!Replaying()) return;
  ForEachPiece(SpecOf(call.number)->sent, call, written,
               [&](std::uint64_t address, std::uint64_t size) {
                 Raw(SYS_pwrite64, OwnFd(kFilesFd), address, size,
                     SharedRegion(file.inode) * kRegionSize + offset);
                 offset += size;
               });
}

}  // namespace samerun::agent
