// What happens when a guest thread enters the agent, and before it leaves.
#include <sys/prctl.h>

#include <utility>

#include "enforce/runtime/debugger.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/guards.h"
#include "enforce/runtime/helpers.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/observer.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"
#include "enforce/runtime/steering.h"
#include "enforce/search/agent/search.h"

namespace samerun::agent {
namespace {

// A planted loop is a point once in so many passes, which stand for so much logical time.
constexpr std::uint64_t kLoopPasses = 1 << 16;
constexpr std::int64_t kLoopCost = 100'000;
constexpr std::uint32_t kReadingsPerYield = 512;

// A setuid program would share the world with the unprivileged processes that started it.
void ForbidNewPrivilegesUnlessRoot() {
  std::array<uid_t, 3> users{};
  Raw(SYS_getresuid, &users[0], &users[1], &users[2]);
  if (users[0] != 0 && users[1] != 0 && users[2] != 0) {
    Raw(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  }
}

long Dispatch(const Call& call) {
  const SyscallSpec* spec = SpecOf(call.number);
  const unsigned traits = spec != nullptr ? spec->traits : 0;
  if ((traits & kKeepsReplies) == 0) FlushReplies();
  if ((traits & kRefused) != 0) return -ENOSYS;
  if (spec == nullptr) {
    if (!Journaling()) return MayBlock(call);
    Ask(Request::kRefused, call.number);
    return -ENOSYS;
  }
  if ((traits & kChangesRights) != 0) RetireHelpers();
  const long result = spec->handler(call);
  if ((traits & kChangesRights) != 0) ForbidNewPrivilegesUnlessRoot();
  return (traits & kReturnsFd) != 0 ? AddDescriptor(result) : result;
}

// A thread that only reads clocks is waiting for something.
void CountReading(bool reads_clock) {
  Thread& self = Self();
  self.readings = reads_clock ? self.readings + 1 : 0;
  if (self.readings == kReadingsPerYield) {
    self.readings = 0;
    Yield();
  }
}

// Returns the syscall's number if a signal interrupted it, or else -1.
int OnSyscall(Frame& frame) {
  const Call call{static_cast<int>(frame.result()), SyscallArguments(frame)};
  if (Journaling()) journal::Fold(call[0] << 16 ^ call.number);
  CountReading(call.number == SYS_clock_gettime || call.number == SYS_gettimeofday ||
               call.number == SYS_time);
  frame.pc += frame.site->length;
  CompleteSyscall(frame);
  const long result = Observed()          ? ObserveSyscall(call, Dispatch)
                      : control.searching ? search::Perform(call, Dispatch)
                                          : Dispatch(call);
  frame.result() = result;
  if (Self().guard.wanted != 0 && call.number == SYS_futex) PassGuards(frame, true);
  const bool interrupted = result <= kRestartIfAllowed && result >= kRestartIfUnhandled;
  return interrupted && call.number != SYS_rt_sigreturn ? call.number : -1;
}

void OnFault(const Frame& frame) {
  Fault fault = ThisLane().fault;
  Context& context = *ThisLane().context;
  context.fault_pc = frame.pc;
  context.fault_resume = frame.resume;
  journal::Fold(Word(fault.info.si_addr));
  journal::Begin(Tag::kFault);
  journal::Object(fault);
  journal::Verify(Divergence::kPath);
  journal::End();
  Point();
  DeliverFault(fault);
}

// The entry stays open until the thread is at the stop.
void JournalStop() {
  journal::BeginAsync(Tag::kStop);
  journal::Object(control.stop);
}

// Only a replay passes a kSeek site, so any pass but the recorded one must leave no trace.
bool IsRecordedStop() {
  return VectorDigest() == control.stop.vector_digest && Ask(Request::kArrived) != 0;
}

void BeforeResume(int interrupted) {
  const Thread& self = Self();
  if (self.signalled || self.restore_mask || interrupted >= 0) DeliverSignals(interrupted);
  if (journal::AsyncIsDue(Tag::kStop)) {
    JournalStop();
    Ask(Request::kSeek);
  }
  if (control.debugger.attached) debugger::BeforeLeaving();
}

void OnSite(Frame& frame) {
  const SiteDescriptor& site = *frame.site;
  const SiteKind kind = site.kind;
  frame.pc = site.address;
  frame.resume = site.resume;
  if (kind == SiteKind::kSeek || kind == kStopDetour) {
    if (kind == SiteKind::kSeek && !IsRecordedStop()) {
      if (control.debugger.attached) debugger::BeforeLeaving();
      return;
    }
    if (kind == kStopDetour) JournalStop();
    journal::End();
    frame.resume = frame.pc;
    ThisLane().countdown = kLoopPasses;
    ++state.forced_stops;
  }
  if (kind == kFaultDetour) {
    OnFault(frame);
    return BeforeResume(-1);
  }
  if (Journaling()) {
    if (control.debugger.attached && debugger::Intercepts(frame)) return;
    journal::Fold(frame.pc ^ frame.stack_pointer() << 16);
  }
  Point();
  int interrupted = -1;
  switch (kind) {
    case SiteKind::kSyscall:
      interrupted = OnSyscall(frame);
      if (Self().last_operation == Operation::kAccess) AfterCallAtPoint(site.address);
      break;
    case SiteKind::kSyncCall:
      Self().readings = 0;
      Self().last_partner = frame.second_argument();
      TakeStep(static_cast<Operation>(site.tag), frame.return_address(), frame.first_argument());
      if (!state.guards.stored.empty()) PassGuards(frame, false);
      break;
    case SiteKind::kPause:
    case SiteKind::kSpin:
      Pause();
      break;
    case SiteKind::kLoop:
      ThisLane().countdown = kLoopPasses;
      state.logical_offset += kLoopCost;
      SpendPoints(kLoopCost / kPointCost);
      break;
    case SiteKind::kAccess:
      TakeStep(Operation::kAccess, frame.pc, 0);
      break;
    case SiteKind::kRdtsc:
    case SiteKind::kRdtscp:
      CountReading(true);
      [[fallthrough]];
    case SiteKind::kCpuid:
    case SiteKind::kRdrand:
    case SiteKind::kRdpid:
      // A handler returns to the instruction, so that must not have run yet.
      if (Self().signalled) {
        frame.resume = frame.pc;
      } else {
        EmulateInstruction(frame);
      }
      break;
    default:
      break;
  }
  BeforeResume(interrupted);
}

}  // namespace

extern "C" void samerun_on_site(Frame& frame) {
  if (Observed()) return ObserveSite(frame, OnSite);
  OnSite(frame);
}

extern "C" void samerun_before_resume(Frame& frame) {
  Thread& self = Self();
  if (self.set_tid != 0) GuestPtr<int>(self.set_tid).Store(self.tid);
  if (ThisLane().countdown == 0) ThisLane().countdown = kLoopPasses;
  BeforeResume(-1);
  if (Observed()) ObserveStart(frame);
}

}  // namespace samerun::agent
