#include "supervisor/gdb/machine.h"

#include <sys/prctl.h>

#include <algorithm>

#include "schedstore/support/error.h"
#include "supervisor/flight/restore.h"
#include "supervisor/gdb/x86_64/stepping.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

constexpr std::int64_t kTick = 10 * kMillisecond;
// How long an interrupt waits for a position that has a name.
constexpr std::int64_t kInterruptPatience = 100 * kMillisecond;

}  // namespace

Machine::Machine(const ReplayOptions& options) : ReplaySession(options) {
  // A snapshot outlives the process that it was forked from, and must still be collected.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Machine::~Machine() { supervisor().RemoveAll(); }

void Machine::Start() {
  world().control.restorable = true;
  shared().attached = true;
  shared().stops.point = 0;
  StartStub();
  supervisor().RunUntilHeld(*this);
  if (held_ == nullptr || ending_) {
    throw UserError(Cause{"the recording ends before the program's first instruction" +
                          (ending_ ? ": " + ending_->reason : "")},
                    Remedy{"record it again"});
  }
  Settle(true);
  Conclude({}, false);
}

Stop Machine::Run(const Goal& goal) {
  Prepare(goal);
  tripwires_.PlantProbes(goal, *held_, focus_slot_);
  SkipSites(*held_);
  Resume();
  Settle(true);
  return Conclude(goal, false);
}

Stop Machine::Step(const Goal& goal) {
  Poll();
  Prepare(goal);
  deadline_ = kNever;
  interruptible_ = false;
  SkipSites(*held_);
  Settle(false);
  return Conclude(goal, true);
}

void Machine::Prepare(const Goal& goal) {
  Debugger& agent = shared();
  agent.stepping = agent.pause = false;
  agent.diverted = diverted_;
  agent.muted_before = furthest_ + 1;
  agent.stops = goal.stretch;
  agent.first_pc = agent.first_signal = 0;
  deadline_ = goal.patience == kNever ? kNever : MonotonicNow() + goal.patience;
  interruptible_ = goal.interruptible;
  lost_ = false;
  fault_ = 0;
  tripwires_.Arm(goal, *held_, focus_slot_);
}

void Machine::Hold(Tracee& tracee) {
  held_ = &tracee;
  supervisor().Hold();
}

void Machine::Resume() {
  supervisor().Continue(*std::exchange(held_, nullptr));
  supervisor().RunUntilHeld(*this);
  if (held_ == nullptr) ending_ = {.reason = "the recording ends here"};
}

// Goes on through the agent, patches and sites, until a guest instruction's work is next.
void Machine::Settle(bool moved) {
  shared().stepping = true;
  interruptible_ = false;
  if (tripwires_.saw_access() && !ending_ && IsInsideInstruction(*held_)) moved = false;
  for (; !ending_; moved = true) {
    Registers registers(*held_);
    const std::uint64_t pc = registers.pc();
    const Patcher& patcher = held_->patcher();
    if (fault_ != 0) {
      pc_ = patcher.GuestAddress(pc).value_or(pc);
      return;
    }
    if (InAgentCode(pc)) {
      pc == kAskTrap + kTrapLength ? LeaveAgent(*held_) : Resume();
      continue;
    }
    if (const auto trampoline = moved ? patcher.TrampolineAt(pc) : std::nullopt) {
      registers.set_pc(*trampoline);
      registers.Apply(*held_);
    } else if (const auto instruction = moved ? patcher.WorkAt(pc) : std::nullopt) {
      pc_ = *instruction;
      return;
    } else {
      unsigned fired = 0;
      const bool done = StepInstruction(*held_, tripwires_.IsArmed(*held_) ? &fired : nullptr);
      tripwires_.NoteFired(*held_, fired, false);
      if (!done) Resume();
    }
  }
}

Stop Machine::Conclude(const Goal& goal, bool stepped) {
  const Debugger& agent = shared();
  const std::uint64_t stretch = ending_ ? agent.next_stretch : state().points;
  Stop stop{.logged = tripwires_.LastLogged(position_, stretch, pc_),
            .signal = diverted_ ? fault_ : agent.first_signal,
            .lost = lost_ && !diverted_};
  const bool same_stretch = stretch == position_.stretch;
  const std::optional<Hop> hop =
      ending_ ? std::nullopt : tripwires_.HopTo(*held_, pc_, goal, same_stretch);
  if (goal.hop && same_stretch) {
    const Trigger& trigger = goal.hop->trigger;
    stop.on_hop = (hop && hop->trigger == trigger) ||
                  (stepped && (trigger.kind == Trigger::kStep ||
                               (trigger.is_code() && trigger.address == pc_)));
    stop.progress = tripwires_.CountedHop().value_or(stop.on_hop ? 1 : 0);
  }
  if (!same_stretch) position_ = {stretch};
  if (stepped ? same_stretch : hop.has_value()) position_.Append(stepped ? Hop{{}, 1} : *hop);
  if (!position_.path.empty() && !diverted_) stop.signal = 0;
  if (!diverted_) furthest_ = std::max(furthest_, stretch);
  stop.access = tripwires_.LastAccess(goal, position_);
  return stop;
}

ThreadId Machine::running() const {
  const Thread& thread = state().threads[state().current_slot];
  return thread.process_slot == focus_slot_ ? thread.id : ThreadId::kNone;
}

std::uint64_t Machine::StretchAfter(ThreadId thread) const {
  if (ending_ && shared().thread == thread) return position_.stretch;
  for (const Thread& one : state().threads.touched()) {
    const Handover& handover = shared().handovers[state().threads.SlotOf(one)];
    if (handover.thread == thread) return handover.stretch;
  }
  return 0;
}

std::vector<const Thread*> Machine::Threads() const {
  std::vector<const Thread*> threads;
  for (const Thread& thread : state().threads.touched()) {
    if (thread.id != ThreadId::kNone && thread.process_slot == focus_slot_) {
      threads.push_back(&thread);
    }
  }
  std::ranges::sort(threads, {}, &Thread::id);
  return threads;
}

ThreadRegisters Machine::RegistersOf(const Thread& thread) {
  std::optional<ThreadRegisters> registers;
  WhileStopped(focus(), held_, [&] {
    registers.emplace(focus(), state().threads.SlotOf(thread), start().setup.vector_state,
                      thread.id == running() && !ending_ ? std::optional(pc_) : std::nullopt);
  });
  return *registers;
}

siginfo_t Machine::LastSignal() {
  siginfo_t info{};
  WhileStopped(focus(), held_,
               [&] { info = focus().Load(Registers(focus()).lane()).value_or(Lane{}).fault.info; });
  const int signal = ending_ ? ending_->signal : shared().first_signal;
  if (signal != info.si_signo) info = {};
  info.si_signo = signal != 0 ? signal : SIGTRAP;
  return info;
}

std::optional<Trigger> Machine::BreakpointHere(const Goal& goal) {
  if (ending_ || (held_->slot() != focus_slot_ && !goal.local)) return std::nullopt;
  const Trigger here = BreakpointAt(*held_, pc_);
  return std::ranges::count(goal.traps, here) != 0 ? std::optional(here) : std::nullopt;
}

bool Machine::CanSave() {
  return !ending_ && !diverted_ && !lost_ && Snapshot::IsPossible(supervisor());
}

std::unique_ptr<Machine::Saved> Machine::Save(const Saved* similar) {
  if (!CanSave()) return nullptr;
  return std::make_unique<Saved>(
      Saved{{supervisor(), shared_files(), similar != nullptr ? &similar->snapshot : nullptr},
            position_,
            pc_});
}

void Machine::Load(const Saved& saved) {
  Restore(saved.snapshot);
  held_ = supervisor().Holder();
  position_ = saved.position;
  pc_ = saved.pc;
  ending_.reset();
  tripwires_.ForgetRegisters();
  diverted_ = lost_ = false;
}

std::unique_ptr<Capture> Machine::TakeCapture() {
  return CanSave() ? Capture::OfReplay(supervisor(), shared_files()) : nullptr;
}

void Machine::LoadCapture(const FlightOrigin& capture, const RecordingReader& blocks,
                          const Saved& base, Position position, std::uint64_t pc) {
  Load(base);
  tripwires_.ForgetProbes();
  // A process's first module would pass for an exec.
  const std::uint32_t focus = std::exchange(focus_slot_, kMaxProcesses);
  try {
    RestoreReplay(capture, blocks, supervisor(), *this, shared_files());
  } catch (...) {
    focus_slot_ = focus;
    throw;
  }
  focus_slot_ = focus;
  held_ = supervisor().Holder();
  position_ = std::move(position);
  pc_ = pc;
}

void Machine::Impose(const ThreadRegisters& registers) {
  if (held_ != &focus()) Halt(*(held_ = &focus()));
  world().control.holder = focus_slot_;
  ending_.reset();
  registers.Apply(*held_);
}

ThreadRegisters Machine::ImposedRegisters() const {
  return {*held_, 0, start().setup.vector_state, pc_};
}

std::vector<SiteRequest> Machine::ExtraSites(Tracee& tracee, const MappedModule& mapping) {
  std::vector<SiteRequest> requests = ReplaySession::ExtraSites(tracee, mapping);
  if (tracee.patcher().modules().size() == 1) {
    tripwires_.ForgetRegistersOf(tracee);
    if (focus_slot_ == 0 || focus_slot_ == tracee.slot()) shared().pause = execed_ = true;
  }
  if (tracee.slot() == focus_slot_) tripwires_.AddSitesIn(tracee, mapping, requests);
  return requests;
}

std::optional<ReplayEnding> Machine::EndingAt(Tracee& tracee, Request request,
                                              std::uint64_t argument) {
  if (request == Request::kKill && argument == focus_slot_) return ReplayEnding{.signal = SIGKILL};
  if (tracee.slot() != focus_slot_) return std::nullopt;
  if (request == Request::kCrash) return ReplayEnding{.signal = static_cast<int>(argument)};
  if (request != Request::kHashMemory || !world().control.leaving) return std::nullopt;
  const Thread& thread = state().threads[state().current_slot];
  if (thread.last_operation != Operation::kExit)
    return ReplayEnding{.reason = "the guest is deadlocked"};
  const TraceePtr<Frame> frame{ContextAddress(state().threads.SlotOf(thread))};
  return ReplayEnding{.exit_code = tracee.Load(frame).value().first_argument() & 0xff};
}

std::uint64_t Machine::Serve(Tracee& tracee, Request request, const RequestArguments& arguments) {
  ending_ = EndingAt(tracee, request, arguments[0]);
  if (request != Request::kDebug && !ending_) {
    try {
      const std::uint64_t result = ReplaySession::Serve(tracee, request, arguments);
      if (!was_cut()) return result;
      ending_ = {.reason = "the recording was cut here"};
    } catch (const UserError& error) {
      ending_ = {.reason = error.what()};  // What led to a divergence can still be looked at.
    }
  }
  Hold(tracee);
  return 0;
}

bool Machine::OnSignal(Tracee& tracee, const siginfo_t& info) {
  const int signal = info.si_signo;
  if (signal == SIGTRAP && info.si_code == TRAP_HWBKPT) {
    const bool by_agent = InAgentCode(Registers(tracee).pc());
    tripwires_.NoteFired(tracee, FiredDebugRegisters(tracee), by_agent);
    shared().stepping = true;
    if (!by_agent) Hold(tracee);
    return true;
  }
  if (!diverted_ || signal == SIGSYS || info.si_code <= 0) {
    return ReplaySession::OnSignal(tracee, info);
  }
  if (const std::uint64_t trap = Registers(tracee).pc() - kTrapLength;
      signal == SIGTRAP && (trap == kAskTrap || tracee.patcher().TrampolineAt(trap))) {
    return false;
  }
  fault_ = signal;
  Hold(tracee);
  return true;
}

void Machine::OnInterrupted(Tracee& tracee) {
  if (!interruptible_ || !interrupted() || InAgentCode(Registers(tracee).pc())) return;
  lost_ = true;
  Hold(tracee);
}

void Machine::Poll() {
  if (poll_ && poll_() && !interrupted()) interrupted_at_ = MonotonicNow();
}

std::int64_t Machine::OnTick() {
  Poll();
  const std::int64_t now = MonotonicNow();
  const bool impatient = interruptible_ && interrupted();
  if (now >= deadline_ || impatient) {
    shared().pause = true;
    tripwires_.CutHopShort();
  }
  const Tracee* holder = supervisor().Holder();
  if (impatient && now - interrupted_at_ > kInterruptPatience && holder != nullptr) {
    supervisor().Interrupt(*holder);
  }
  return kTick;
}

}  // namespace samerun
