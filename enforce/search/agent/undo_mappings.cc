#include <sys/mman.h>

#include <algorithm>

#include "enforce/search/agent/search.h"
#include "enforce/search/agent/snapshot.h"
#include "enforce/search/agent/undo.h"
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

FixedVector<Reservation, 1024> reservations;
FixedVector<AddressRange, 1024> original;    // Writable at the snapshot.
FixedVector<AddressRange, 1024> transients;  // Mapped in this run.
FixedVector<AddressRange, 256> hidden;       // Original, and unmapped as far as the guest knows.
std::uint64_t original_break;
std::uint64_t present_break;  // As far as the guest knows.
std::uint64_t highest_break;  // The real one: the heap too stays mapped.
std::uint32_t code_mappings;

void NoteTransient(const AddressRange& range) {
  if (!transients.PushBack(range)) DropSnapshot();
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

long Map(const Call& call, Performer perform) {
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
    NoteTransient(range);
  }
  if ((call[2] & PROT_EXEC) != 0 && ++code_mappings > kMostCodeMappings) DropSnapshot();
  return start;
}

long Unmap(const Call& call, Performer perform) {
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

long Protect(const Call& call, Performer perform) {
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

long Advise(const Call& call, Performer perform) {
  const Reservation* kept = ReservationOf(RangeOf(call[0], call[1]));
  if (call[2] == MADV_DONTNEED && kept != nullptr && kept->stack) return 0;
  ForgetPageList();
  if (call[2] > MADV_DONTNEED && call[2] != MADV_FREE) DropSnapshot();
  // The kernel could drop a page that is lazily freed in the middle of a later run.
  return perform(call[2] == MADV_FREE ? call.With(2, MADV_DONTNEED) : call);
}

long Remap(const Call& call, Performer perform) {
  if (!AnyHolds(transients, RangeOf(call[0], call[1])) || (call[3] & ~MREMAP_MAYMOVE) != 0) {
    DropSnapshot();
  }
  const long start = perform(call);
  if (!Failed(start)) NoteTransient(RangeOf(start, call[2]));
  ForgetPageList();
  return start;
}

long MoveBreak(const Call& call, Performer perform) {
  const std::uint64_t wanted = call[0];
  if (wanted > highest_break) highest_break = perform(call);
  if (wanted != 0 && wanted <= highest_break) {
    const std::uint64_t end = PageCeiling(wanted);
    if (end < present_break) Raw(SYS_madvise, end, present_break - end, MADV_DONTNEED);
    present_break = wanted;
  }
  return static_cast<long>(present_break);
}

}  // namespace

void NoteOriginalMappings() {
  for (const AddressRange& range : ThisJob().writable) original.PushBack(range);
  original_break = present_break = highest_break = Raw(SYS_brk, 0);
}

std::optional<long> MapUndoably(const Call& call, Performer perform) {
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
    default:
      return std::nullopt;
  }
}

void UndoMappings() {
  for (const AddressRange& range : transients) {
    Munmap(MakeCall(SYS_munmap, range.start, range.end - range.start));
  }
  for (const AddressRange& range : hidden) {
    Raw(SYS_mprotect, range.start, range.end - range.start, kReadWrite);
  }
  present_break = original_break;
  for (Reservation& kept : reservations) kept.taken = false;
  if (!transients.empty()) ForgetPageList();
  transients.Truncate(0);
  hidden.Truncate(0);
}

bool IsTransient(std::uint64_t page) { return AnyHolds(transients, RangeOf(page, 1)); }

bool HidesMemory() { return !hidden.empty(); }

AddressRange StackAround(std::uint64_t address) {
  const Reservation* kept = ReservationOf({address, address + 1});
  return kept != nullptr && kept->stack ? kept->range : AddressRange{};
}

}  // namespace samerun::agent::search
