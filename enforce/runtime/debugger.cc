#include "enforce/runtime/debugger.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

namespace samerun::agent::debugger {
namespace {

constexpr Debugger& shared = control.debugger;

// Returns whether to stop.
bool CountArrival(std::uint64_t pc) {
  for (std::uint32_t i = 0; i < shared.probes.size(); ++i) {
    Probe& probe = shared.probes[i];
    if (probe.address != pc || probe.process_slot != ThisLane().process_slot) continue;
    if (std::exchange(probe.stretch, state.points) != state.points) probe.count = 0;
    if (std::exchange(shared.first_pc, 0) != pc) ++probe.count;
    if (probe.logged) shared.log = {{{true, i, state.points, probe.count}, shared.log[0]}};
    return probe.count >= probe.stop_at;
  }
  return false;
}

// Enough for a function that allocates and prints.
long AnswerOffTheRecord(const Call& call) {
  switch (call.number) {
    case SYS_write:
      return call[0] == STDOUT_FILENO || call[0] == STDERR_FILENO
                 ? Gate(call.number, call.arguments)
                 : -EBADF;
    case SYS_mmap:
      return (call[3] & MAP_ANONYMOUS) != 0 ? Gate(call.number, call.arguments) : -EBADF;
    case SYS_munmap:
    case SYS_mremap:
    case SYS_mprotect:
      return Gate(call.number, call.arguments);
    case SYS_brk:
      return 0;
    case SYS_getpid:
      return ThisProcess().pid;
    case SYS_futex:
      return (call.Int(1) & FUTEX_CMD_MASK) == FUTEX_WAKE ? 0 : -ENOSYS;
    default:
      return -ENOSYS;
  }
}

// The instruction whose sites and work come next.
std::uint64_t NextInstruction(const Context& context) {
  const Frame& frame = context.frame;
  if (frame.resume == frame.pc) return frame.pc;
  if (frame.resume != frame.site->resume) return 0;  // Back from a fault, past the sites.
  return frame.site->address + (ReplacesInstruction(frame.site->kind) ? frame.site->length : 0);
}

// Returns whether to stop.
bool BeginStretch() {
  const ThreadId thread = Self().id;
  shared.handovers[shared.thread_slot] = {shared.thread, state.points};
  shared.next_stretch = state.points + 1;
  shared.first_pc = NextInstruction(*ThisLane().context);
  shared.thread = thread;
  shared.thread_slot = state.current_slot;
  const int signal = shared.first_signal = std::exchange(shared.signal, 0);
  // A breakpoint that was planted during a fault's handler may cover where that returns to.
  if (ThisFrame().resume == ThisLane().context->fault_pc) return true;
  const StretchStops& stops = shared.stops;
  return state.points >= stops.point || state.admissions >= stops.window ||
         thread == stops.thread || ThisProcess().pid == stops.pid ||
         (signal != 0 && (stops.handlers & SignalBit(signal)) != 0) ||
         shared.pause.load(std::memory_order_relaxed);
}

}  // namespace

bool Intercepts(Frame& frame) {
  const SiteKind kind = frame.site->kind;
  if (kind != SiteKind::kBreakpoint && !shared.diverted) return false;
  if (kind == SiteKind::kSyscall) {
    frame.pc += frame.site->length;
    frame.result() =
        AnswerOffTheRecord({static_cast<int>(frame.result()), SyscallArguments(frame)});
  }
  if ((kind == SiteKind::kBreakpoint && CountArrival(frame.pc)) || shared.stepping) {
    Ask(Request::kDebug);
  }
  return true;
}

void BeforeLeaving() {
  if ((state.points >= shared.next_stretch && BeginStretch()) || shared.stepping) {
    Ask(Request::kDebug);
  }
}

}  // namespace samerun::agent::debugger
