#include "supervisor/gdb/machine.h"

#include <sys/prctl.h>
#include <sys/syscall.h>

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

std::uint64_t KeyOf(const MappedModule* mapping) {
  return mapping != nullptr ? Mix(static_cast<std::uint64_t>(mapping->module->id()), mapping->bias)
                            : 0;
}

void AddOnce(std::vector<Trigger>& triggers, const Trigger& trigger) {
  if (std::ranges::count(triggers, trigger) == 0) triggers.push_back(trigger);
}

void AddSites(const Tracee& tracee, std::uint64_t address, std::vector<SiteRequest>& requests) {
  if (const auto kind = SiteNeededAt(tracee, address)) requests.push_back({address, *kind});
  requests.push_back({address, SiteKind::kBreakpoint});
}

// Makes these the only breakpoint sites, as far as their modules are mapped.
void PlantOnly(Tracee& tracee, const std::vector<Trigger>& triggers) {
  Patcher& patcher = tracee.patcher();
  std::set<std::uint64_t> wanted;
  for (const Trigger& trigger : triggers) {
    if (KeyOf(patcher.ModuleAt(trigger.address)) == trigger.module) wanted.insert(trigger.address);
  }
  for (const std::uint64_t address : patcher.SitesOf(SiteKind::kBreakpoint)) {
    if (wanted.erase(address) == 0) patcher.Unplant(tracee, address, SiteKind::kBreakpoint);
  }
  std::vector<SiteRequest> requests;
  for (const std::uint64_t address : wanted) AddSites(tracee, address, requests);
  if (!requests.empty()) patcher.PlantAll(tracee, requests);
}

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
  PlantProbes(goal);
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
  agent.log = {};
  agent.probes.Truncate(0);
  probes_.clear();
  accesses_.clear();
  executed_in_ = kNoLimit;
  deadline_ = goal.patience == kNever ? kNever : MonotonicNow() + goal.patience;
  interruptible_ = goal.interruptible;
  hop_is_probe_ = lost_ = false;
  fault_ = 0;

  for (const auto& [pid, tracee] : supervisor().tracees()) {
    std::vector<Trigger> wanted;
    if (goal.hop && goal.hop->trigger.is_hardware() && tracee.get() == held_) {
      wanted.push_back(goal.hop->trigger);
    }
    const bool has_traps = goal.local ? tracee.get() == held_ : tracee->slot() == focus_slot_;
    for (const Trigger& trap : goal.traps) {
      if (trap.is_hardware() && has_traps) AddOnce(wanted, trap);
    }
    if (armed_[pid] == wanted) continue;
    WhileStopped(*tracee, held_, [&, &process = *tracee] { ArmDebugRegisters(process, wanted); });
    armed_[pid] = std::move(wanted);
  }
}

void Machine::PlantProbes(const Goal& goal) {
  auto& probes = shared().probes;
  hop_is_probe_ = goal.hop && goal.hop->trigger.kind == Trigger::kSite;
  if (hop_is_probe_) {
    probes_.push_back(goal.hop->trigger);
    probes.PushBack({goal.hop->trigger.address, goal.hop->count, held_->slot(), false, 0, 0});
  }
  const std::uint32_t slot = goal.local ? held_->slot() : focus_slot_;
  for (const Trigger& trap : goal.traps) {
    if (trap.kind != Trigger::kSite) continue;
    const bool is_hop = hop_is_probe_ && trap == probes_.front() && slot == held_->slot();
    if (!is_hop) {
      probes_.push_back(trap);
      probes.PushBack({trap.address, kNoLimit, slot, false, 0, 0});
    }
    Probe& probe = probes[is_hop ? 0 : probes.size() - 1];
    probe.logged = goal.logs;
    if (!goal.logs) probe.stop_at = 0;
  }
  Tracee* const target = supervisor().TraceeIn(slot);
  if (target != nullptr && target != held_) PlantOnly(*target, probes_);
  if (target == held_ || hop_is_probe_) PlantOnly(*held_, probes_);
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
  if (!accesses_.empty() && !ending_ && IsInsideInstruction(*held_)) moved = false;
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
      const bool done = StepInstruction(*held_, armed_[held_->pid()].empty() ? nullptr : &fired);
      NoteFired(*held_, fired, false);
      if (!done) Resume();
    }
  }
}

void Machine::NoteFired(const Tracee& tracee, unsigned fired, bool by_agent) {
  const std::vector<Trigger>& armed = armed_[tracee.pid()];
  for (std::size_t i = 0; i < armed.size(); ++i) {
    if ((fired >> i & 1) == 0) continue;
    if (armed[i].is_code()) {
      executed_in_ = state().points;
    } else {
      accesses_.push_back({armed[i], state().threads[state().current_slot].id,
                           by_agent ? kNoLimit : state().points});
    }
  }
}

// The hop that has led here from the start of the run, or of the stretch if that is later. The
// goal's own is preferred.
std::optional<Hop> Machine::HopToHere(const Goal& goal) {
  std::vector<Hop> hops;
  const std::uint64_t stretch = state().points;
  for (std::size_t i = 0; i < probes_.size(); ++i) {
    const Probe& probe = shared().probes[i];
    if (probe.address == pc_ && probe.process_slot == held_->slot() && probe.stretch == stretch) {
      hops.push_back({probes_[i], probe.count});
    }
  }
  if (executed_in_ == stretch && shared().first_pc != pc_) {
    hops.push_back({{Trigger::kExecute, pc_}, 1});
  } else if (goal.hop && goal.hop->trigger == Trigger{Trigger::kExecute, pc_} &&
             stretch == position_.stretch) {
    hops.push_back({goal.hop->trigger, 1});  // A watchpoint stopped it just before.
  }
  for (const Access& access : accesses_) {
    if (access.stretch == stretch) hops.push_back({access.trigger, 1});
  }
  for (const Hop& hop : hops) {
    if (goal.hop && hop.trigger == goal.hop->trigger) return hop;
  }
  return hops.empty() ? std::nullopt : std::optional(hops.front());
}

Stop Machine::Conclude(const Goal& goal, bool stepped) {
  const Debugger& agent = shared();
  Stop stop{.signal = diverted_ ? fault_ : agent.first_signal, .lost = lost_ && !diverted_};
  const std::uint64_t stretch = ending_ ? agent.next_stretch : state().points;
  for (const ProbeHit& hit : agent.log) {
    if (!hit.happened || hit.probe >= probes_.size()) break;
    const Probe& probe = agent.probes[hit.probe];
    if (hit.stretch == stretch && probe.address == pc_ && hit.count == probe.count) continue;
    const Trigger& trigger = probes_[hit.probe];
    const Position start = hit.stretch == position_.stretch ? position_ : Position{hit.stretch};
    stop.logged = {start.With({trigger, hit.count}), trigger};
    break;
  }

  const bool same_stretch = stretch == position_.stretch;
  const std::optional<Hop> hop = ending_ ? std::nullopt : HopToHere(goal);
  if (goal.hop && same_stretch) {
    const Trigger& trigger = goal.hop->trigger;
    stop.on_hop = (hop && hop->trigger == trigger) ||
                  (stepped && (trigger.kind == Trigger::kStep ||
                               (trigger.is_code() && trigger.address == pc_)));
    stop.progress = hop_is_probe_ ? agent.probes[0].count : stop.on_hop ? 1 : 0;
  }
  if (!same_stretch) position_ = {stretch};
  if (stepped ? same_stretch : hop.has_value()) position_.Append(stepped ? Hop{{}, 1} : *hop);
  if (!position_.path.empty() && !diverted_) stop.signal = 0;
  if (!diverted_) furthest_ = std::max(furthest_, stretch);

  for (const Access& access : accesses_) {
    if (std::ranges::count(goal.traps, access.trigger) == 0) continue;
    stop.access = {position_, access.trigger, access.thread};
  }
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

Trigger Machine::BreakpointAt(const Tracee& tracee, std::uint64_t address) {
  const std::uint64_t module = KeyOf(tracee.patcher().ModuleAt(address));
  return {module != 0 ? Trigger::kSite : Trigger::kExecute, address, 0, module};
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
  armed_.clear();
  diverted_ = lost_ = false;
}

std::unique_ptr<Capture> Machine::TakeCapture() {
  return CanSave() ? Capture::OfReplay(supervisor(), shared_files()) : nullptr;
}

void Machine::LoadCapture(const FlightOrigin& capture, const RecordingReader& blocks,
                          const Saved& base, Position position, std::uint64_t pc) {
  Load(base);
  probes_.clear();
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
    armed_.erase(tracee.pid());
    if (focus_slot_ == 0 || focus_slot_ == tracee.slot()) shared().pause = execed_ = true;
  }
  for (const Trigger& probe : probes_) {
    if (tracee.slot() == focus_slot_ && probe.module == KeyOf(&mapping) &&
        probe.address >= mapping.start && probe.address < mapping.end) {
      AddSites(tracee, probe.address, requests);
    }
  }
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
    NoteFired(tracee, FiredDebugRegisters(tracee), by_agent);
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
    if (hop_is_probe_) shared().probes[0].stop_at = 0;
  }
  const Tracee* holder = supervisor().Holder();
  if (impatient && now - interrupted_at_ > kInterruptPatience && holder != nullptr) {
    supervisor().Interrupt(*holder);
  }
  return kTick;
}

}  // namespace samerun
