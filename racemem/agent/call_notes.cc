#include <algorithm>

#include "racemem/agent/notes.h"
#include "racemem/agent/x86_64/cpu.h"

namespace samerun::agent::notes {
namespace {

struct OpenCall {
  std::uint64_t stack_pointer;
  std::uint64_t return_address;
  std::array<std::uint64_t, 4> values;
  Hook hook;
};

struct OpenCalls {
  ThreadId thread;
  FixedVector<OpenCall, 6> calls;
};
std::array<OpenCalls, kMaxThreads> open_calls;

auto& Calls() {
  OpenCalls& open = open_calls[state.current_slot];
  if (open.thread != Self().id) open.calls.Truncate(0);
  open.thread = Self().id;
  return open.calls;
}

void NameThread() {
  ThreadId& named = samerun_world.observation.thread;
  if (named == Self().id) return;
  named = Self().id;
  Write(NoteKind::kSwitch, named, ThisProcess().pid);
}

void AwaitInnermost() {
  Cache().awaited = Calls().empty() ? 0 : -(Calls().end() - 1)->stack_pointer;
}

// How many bytes a scan reads, if it ends after the first for which `stops(offset, byte)` holds.
template <typename Stops>
std::uint64_t Scan(std::uint64_t address, std::uint64_t limit, Stops stops) {
  std::array<char, 64> chunk{};
  std::uint64_t size = 0;
  while (size < limit) {
    const std::uint64_t count = chunk.size() - (address + size) % chunk.size();
    if (!GuestPtr<char>(address + size).Load(chunk.data(), count)) break;
    for (std::uint64_t i = 0; i < count && size < limit; ++i) {
      if (stops(size++, chunk[i])) return size;
    }
  }
  return size;
}

std::uint64_t TextSize(std::uint64_t address, std::uint64_t limit = UINT64_MAX, char end = '\0') {
  return Scan(address, limit, [end](std::uint64_t, char byte) { return byte == 0 || byte == end; });
}

void NoteBytes(Hook hook, std::uint64_t pc, const Arguments& arguments) {
  const std::uint64_t first = arguments[0];
  const std::uint64_t second = arguments[1];
  const std::uint64_t count = arguments[2];
  const auto note = [=](std::uint64_t address, std::uint64_t size, bool written) {
    if (size != 0) Append(NoteKind::kRange, pc, {address, size, Word(written), 1});
  };
  const auto copy = [&](std::uint64_t to, std::uint64_t read, std::uint64_t written) {
    note(second, read, false);
    note(to, written, true);
  };
  const auto compare = [&](std::uint64_t size) {
    note(first, size, false);
    note(second, size, false);
  };
  const auto differs = [second](std::uint64_t at, char byte) {
    char other = 0;
    return !GuestPtr<char>(second + at).Load(other) || other != byte || byte == 0;
  };
  const auto sought = [second](std::uint64_t, char byte) {
    return byte == static_cast<char>(second);
  };
  switch (hook) {
    case Hook::kWrite:
      return note(second, count, false);
    case Hook::kMemcpy:
      return copy(first, count, count);
    case Hook::kMemset:
      return note(first, count, true);
    case Hook::kMemcmp:
      return compare(count);
    case Hook::kMemchr:
      return note(first, Scan(first, count, sought), false);
    case Hook::kStrlen:
      return note(first, TextSize(first), false);
    case Hook::kStrnlen:
      return note(first, TextSize(first, second), false);
    case Hook::kStrchr:
      return note(first, TextSize(first, UINT64_MAX, static_cast<char>(second)), false);
    case Hook::kStrcpy:
      return copy(first, TextSize(second), TextSize(second));
    case Hook::kStrncpy:
      return copy(first, TextSize(second, count), count);
    case Hook::kStrcat:
      note(first, TextSize(first), false);
      return copy(first + TextSize(first) - 1, TextSize(second), TextSize(second));
    default:
      return compare(Scan(first, hook == Hook::kStrncmp ? count : UINT64_MAX, differs));
  }
}

void OnReturn(Frame& frame) {
  auto& calls = Calls();
  if (calls.empty()) return;
  OpenCall call = calls[calls.size() - 1];
  calls.Truncate(calls.size() - 1);
  call.values[3] = frame.result();
  if (call.hook == Hook::kPosixMemalign) {
    call.values[3] = 0;
    if (static_cast<int>(frame.result()) == 0) {
      static_cast<void>(GuestPtr<std::uint64_t>(call.values[0]).Load(call.values[3]));
    }
  }
  Append(NoteKind::kReturn, call.return_address, call.values, call.hook);
}

}  // namespace

void Append(NoteKind kind, std::uint64_t pc, const std::array<std::uint64_t, 4>& values,
            Hook hook) {
  NameThread();
  std::uint64_t& cursor = samerun_world.observation.cursor;
  while (cursor + sizeof(Note) > kTraceEnd) Ask(Request::kObserve, ObserverRequest::kDrain);
  const bool inside =
      std::ranges::any_of(Calls(), [](const OpenCall& call) { return call.hook < Hook::kOnce; });
  *reinterpret_cast<Note*>(cursor) = {pc, kind, hook, inside, values};
  cursor += sizeof(Note);
  Cache().epoch += kEpochStep;
}

void OnResume() {
  AwaitInnermost();
  NameThread();
}

void OnHook(Frame& frame) {
  const auto hook = static_cast<Hook>(frame.site->tag);
  const Arguments arguments = SyscallArguments(frame);
  if (hook == Hook::kRepeatedCopy || hook == Hook::kRepeatedStore) {
    const RepeatedRange range = RepeatedRangeOf(frame, frame.site->detail[0]);
    if (hook == Hook::kRepeatedCopy) Write(NoteKind::kRange, range.from, range.size, false, false);
    return Write(NoteKind::kRange, range.to, range.size, true, false);
  }
  if (hook == Hook::kReturn) {
    OnReturn(frame);
  } else if (hook >= Hook::kWrite) {
    NoteBytes(hook, frame.return_address(), arguments);
  } else {
    // These were left by a tail call, a jump or an exception.
    const std::uint64_t top = frame.stack_pointer();
    Calls().EraseIf([top](const OpenCall& call) { return call.stack_pointer <= top; });
    const OpenCall call{
        top, frame.return_address(), {arguments[0], arguments[1], arguments[2]}, hook};
    Calls().PushBack(call);
    Append(NoteKind::kCall, call.return_address, call.values, hook);
  }
  AwaitInnermost();
}

}  // namespace samerun::agent::notes
