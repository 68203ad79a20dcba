#include "enforce/search/agent/rewind.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>

#include "enforce/runtime/files.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/search/agent/search.h"
#include "enforce/search/agent/snapshot.h"
#include "enforce/syscalls/handlers.h"

namespace samerun::agent::search {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
// Each library that is mapped takes room for trampolines, which only a new launch gives back.
constexpr std::uint32_t kMostCodeMappings = 2000;

// Address space that the C library reserved for a stack or a heap. It stays mapped from run to run,
// since mapping it and faulting it in would take longer than the rest of a small program.
struct Reservation {
  AddressRange range;
  AddressRange open;  // The part that is writable.
  bool stack;
  bool taken;  // In this run.
};

struct Position {
  int fd;
  long offset;
};

FixedVector<Reservation, 1024> reservations;
FixedVector<AddressRange, 1024> original;    // Writable at the snapshot.
FixedVector<AddressRange, 1024> transients;  // Mapped in this run.
FixedVector<AddressRange, 256> hidden;       // Original, and unmapped as far as the guest knows.
FixedVector<int, 256> opened;
FixedVector<Position, 256> positions;
std::uint64_t original_break;
std::uint64_t present_break;  // As far as the guest knows.
std::uint64_t highest_break;  // The real one: the heap too stays mapped.
std::uint32_t code_mappings;

template <typename List, typename Item>
void Remember(List& list, const Item& item) {
  if (!list.PushBack(item)) DropSnapshot();
}

template <typename Ranges>
bool AnyHolds(const Ranges& ranges, const AddressRange& part) {
  return std::ranges::any_of(ranges, [&](const AddressRange& range) { return range.Holds(part); });
}

AddressRange RangeOf(std::uint64_t start, std::uint64_t size) {
  return {start, start + PageCeiling(size)};
}

Reservation* ReservationOf(const AddressRange& part) {
  Reservation* found = std::ranges::find_if(
      reservations, [&part](const Reservation& other) { return other.range.Holds(part); });
  return found != reservations.end() ? found : nullptr;
}

long Map(const Call& call, long (*perform)(const Call&)) {
  const int flags = call.Int(3);
  const bool stack = (flags & MAP_STACK) != 0;
  const bool reserves = call[2] == PROT_NONE &&
                        (flags & ~(MAP_STACK | MAP_NORESERVE)) == (MAP_PRIVATE | MAP_ANONYMOUS) &&
                        call[0] == 0;
  for (Reservation& kept : reservations) {
    if (!reserves || kept.taken || kept.stack != stack ||
        kept.range.end - kept.range.start != PageCeiling(call[1])) {
      continue;
    }
    kept.taken = true;
    return static_cast<long>(kept.range.start);
  }
  const long start = perform(call);
  if (Failed(start)) return start;
  const AddressRange range = RangeOf(start, call[1]);
  const auto meets = [&range](const AddressRange& other) { return other.Meets(range); };
  if ((flags & MAP_FIXED) != 0) {
    if (!AnyHolds(transients, range)) DropSnapshot();
  } else if (!reserves || std::ranges::any_of(transients, meets) ||
             !reservations.PushBack({range, {}, stack, true})) {
    Remember(transients, range);
  }
  if ((call[2] & PROT_EXEC) != 0 && ++code_mappings > kMostCodeMappings) DropSnapshot();
  return start;
}

long Unmap(const Call& call, long (*perform)(const Call&)) {
  const AddressRange range = RangeOf(call[0], call[1]);
  if (const Reservation* kept = ReservationOf(range)) {
    if (kept->stack || !kept->open.Meets(range)) return 0;
  }
  ForgetPageList();
  if (AnyHolds(transients, range)) return perform(call);
  if (AnyHolds(original, range) && hidden.PushBack(range)) {
    return Raw(SYS_mprotect, call[0], call[1], PROT_NONE);
  }
  DropSnapshot();
  return perform(call);
}

long Protect(const Call& call, long (*perform)(const Call&)) {
  const AddressRange range = RangeOf(call[0], call[1]);
  Reservation* const kept = call[2] == kReadWrite ? ReservationOf(range) : nullptr;
  if (kept == nullptr) {
    ForgetPageList();
    if (!AnyHolds(transients, range)) DropSnapshot();
  } else if (kept->open.Holds(range)) {
    return 0;
  } else if (kept->open.end == 0) {
    kept->open = range;
  } else if (range.start >= kept->open.start && range.start <= kept->open.end) {
    kept->open.end = range.end;
  } else {
    DropSnapshot();
  }
  return perform(call);
}

long Advise(const Call& call, long (*perform)(const Call&)) {
  const Reservation* kept = ReservationOf(RangeOf(call[0], call[1]));
  if (call[2] == MADV_DONTNEED && kept != nullptr && kept->stack) return 0;
  ForgetPageList();
  if (call[2] > MADV_DONTNEED && call[2] != MADV_FREE) DropSnapshot();
  // The kernel could drop a page that is lazily freed in the middle of a later run.
  return perform(call[2] == MADV_FREE ? call.With(2, MADV_DONTNEED) : call);
}

long Remap(const Call& call, long (*perform)(const Call&)) {
  if (!AnyHolds(transients, RangeOf(call[0], call[1])) || (call[3] & ~MREMAP_MAYMOVE) != 0) {
    DropSnapshot();
  }
  const long start = perform(call);
  if (!Failed(start)) Remember(transients, RangeOf(start, call[2]));
  ForgetPageList();
  return start;
}

long MoveBreak(const Call& call, long (*perform)(const Call&)) {
  const std::uint64_t wanted = call[0];
  if (wanted > highest_break) highest_break = perform(call);
  if (wanted != 0 && wanted <= highest_break) {
    const std::uint64_t end = PageCeiling(wanted);
    if (end < present_break) Raw(SYS_madvise, end, present_break - end, MADV_DONTNEED);
    present_break = wanted;
  }
  return static_cast<long>(present_break);
}

bool WasOpened(int fd) { return std::ranges::find(opened, fd) != opened.end(); }

// Whether the file's offset is of no account, or will be put back.
bool CanReadAgain(int fd) {
  const File* file = FileOf(fd);
  if (file == nullptr) return true;
  if (file->kind != FileKind::kPlain) return false;
  if (WasOpened(fd) || std::ranges::count(positions, fd, &Position::fd) != 0) return true;
  return positions.PushBack({fd, Raw(SYS_lseek, fd, 0, SEEK_CUR)});
}

// The search gives the guest /dev/null for these.
bool IsDiscarded(int fd) {
  const File* file = PeekFile(fd);
  return file != nullptr && file->stream != 0;
}

bool IsHarmless(const Call& call) {
  static constexpr auto kAlways = std::to_array<int>({SYS_futex,
                                                      SYS_exit,
                                                      SYS_exit_group,
                                                      SYS_sched_yield,
                                                      SYS_set_robust_list,
                                                      SYS_rt_sigprocmask,
                                                      SYS_rseq,
                                                      SYS_clone3,
                                                      SYS_nanosleep,
                                                      SYS_clock_nanosleep,
                                                      SYS_clock_gettime,
                                                      SYS_gettimeofday,
                                                      SYS_time,
                                                      SYS_clock_getres,
                                                      SYS_gettid,
                                                      SYS_getpid,
                                                      SYS_getppid,
                                                      SYS_getuid,
                                                      SYS_geteuid,
                                                      SYS_getgid,
                                                      SYS_getegid,
                                                      SYS_getrandom,
                                                      SYS_getcpu,
                                                      SYS_uname,
                                                      SYS_sysinfo,
                                                      SYS_getrusage,
                                                      SYS_times,
                                                      SYS_getrlimit,
                                                      SYS_getcwd,
                                                      SYS_stat,
                                                      SYS_lstat,
                                                      SYS_fstat,
                                                      SYS_newfstatat,
                                                      SYS_statx,
                                                      SYS_access,
                                                      SYS_faccessat,
                                                      SYS_faccessat2,
                                                      SYS_readlink,
                                                      SYS_readlinkat,
                                                      SYS_pread64,
                                                      SYS_rt_sigaction,
                                                      SYS_rt_sigreturn,
                                                      SYS_rt_sigpending,
                                                      SYS_rt_sigtimedwait,
                                                      SYS_rt_sigsuspend,
                                                      SYS_pause,
                                                      SYS_sigaltstack,
                                                      SYS_membarrier,
                                                      SYS_sched_getaffinity,
                                                      SYS_sched_getparam,
                                                      SYS_sched_getscheduler,
                                                      SYS_sched_get_priority_max,
                                                      SYS_sched_get_priority_min});
  switch (call.number) {
    case SYS_clone:
      return (call[0] & CLONE_THREAD) != 0;
    case SYS_kill:
    case SYS_tgkill:
      return call.Int(0) == ThisProcess().pid;
    case SYS_tkill:
      return FindThread(call.Int(0)) != nullptr;
    case SYS_read:
    case SYS_readv:
    case SYS_lseek:
    case SYS_getdents64:
      return IsDiscarded(call.Int(0)) || CanReadAgain(call.Int(0));
    case SYS_write:
    case SYS_writev:
      return IsDiscarded(call.Int(0));
    case SYS_ioctl:
      return call[1] == TCGETS || call[1] == TIOCGWINSZ;
    case SYS_fcntl:
      return call[1] == F_GETFD || call[1] == F_GETFL;
    case SYS_prctl:
      return call[0] == PR_SET_NAME || call[0] == PR_GET_NAME;
    case SYS_prlimit64:
      return call[2] == 0;
    case SYS_select:
    case SYS_pselect6:
      return call.Int(0) == 0;
    case SYS_poll:
    case SYS_ppoll:
      return call[1] == 0;
    case SYS_sched_setaffinity:
      return ThisProcess().threads.size() > 1;
    default:
      return std::ranges::find(kAlways, call.number) != kAlways.end();
  }
}

}  // namespace

void NoteOriginalMappings() {
  for (const AddressRange& range : ThisJob().writable) original.PushBack(range);
  original_break = present_break = highest_break = Raw(SYS_brk, 0);
}

long PerformUndoably(const Call& call, long (*perform)(const Call&)) {
  switch (call.number) {
    case SYS_mmap:
      return Map(call, perform);
    case SYS_munmap:
      return Unmap(call, perform);
    case SYS_mprotect:
      return Protect(call, perform);
    case SYS_madvise:
      return Advise(call, perform);
    case SYS_mremap:
      return Remap(call, perform);
    case SYS_brk:
      return MoveBreak(call, perform);
    case SYS_open:
    case SYS_openat: {
      const int flags = call.Int(call.number == SYS_open ? 1 : 2);
      if ((flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != O_RDONLY) DropSnapshot();
      const long fd = perform(call);
      if (fd >= 0) Remember(opened, static_cast<int>(fd));
      return fd;
    }
    case SYS_close:
      if (!WasOpened(call.Int(0))) DropSnapshot();
      opened.EraseIf([&call](int fd) { return fd == call.Int(0); });
      return perform(call);
    default:
      if (!IsHarmless(call)) DropSnapshot();
      return perform(call);
  }
}

bool UndoCalls() {
  if (!HasSnapshot() || !state.awaiting_helpers.empty()) return false;
  for (const AddressRange& range : transients) {
    Munmap(MakeCall(SYS_munmap, range.start, range.end - range.start));
  }
  for (const AddressRange& range : hidden) {
    Raw(SYS_mprotect, range.start, range.end - range.start, kReadWrite);
  }
  present_break = original_break;
  for (const int fd : opened) Raw(SYS_close, fd);
  for (const auto& [fd, offset] : positions) Raw(SYS_lseek, fd, offset, SEEK_SET);
  for (Reservation& kept : reservations) kept.taken = false;
  if (!transients.empty()) ForgetPageList();
  transients.Truncate(0);
  hidden.Truncate(0);
  opened.Truncate(0);
  positions.Truncate(0);
  return TrackNewPages();
}

bool IsTransient(std::uint64_t page) { return AnyHolds(transients, RangeOf(page, 1)); }

bool MemoryTellsAll() { return opened.empty() && positions.empty() && hidden.empty(); }

AddressRange StackAround(std::uint64_t address) {
  const Reservation* kept = ReservationOf({address, address + 1});
  return kept != nullptr && kept->stack ? kept->range : AddressRange{};
}

}  // namespace samerun::agent::search
