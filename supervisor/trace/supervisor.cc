#include "supervisor/trace/supervisor.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/eventfd.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/trace/boot_image.h"
#include "supervisor/trace/x86_64/inject_agent.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

constexpr int kSeccompTrap = 1;  // The si_code.
constexpr std::int64_t kShortestTimerPeriod = 80'000;

sigset_t ChildSignal() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  return set;
}

int WaitStatusOf(const siginfo_t& info) {
  if (info.si_code == CLD_EXITED) return W_EXITCODE(info.si_status, 0);
  return info.si_status | (info.si_code == CLD_DUMPED ? WCOREFLAG : 0);
}

void Reap(pid_t pid) {
  for (int status = 0; waitpid(pid, &status, __WALL) == pid && WIFSTOPPED(status);) {
  }
}

}  // namespace

std::int64_t MonotonicNow() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

Supervisor::Supervisor(World& world, int doorbell) : world_(world), doorbell_(doorbell) {
  const sigset_t set = ChildSignal();
  signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &set, nullptr);
}

void Supervisor::Attach(pid_t pid) {
  constexpr long kOptions = PTRACE_O_EXITKILL | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                            PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
  if (ptrace(PTRACE_SEIZE, pid, 0, kOptions) != 0) {
    throw UserError(
        Cause{"ptrace is forbidden here, or another tracer is attached: " + ErrnoText()},
        Remedy{"run `samerun doctor` to see what forbids it and how to allow it"});
  }
  Adopt(std::make_unique<Tracee>(pid, kFirstProcessSlot));
  world_.control.holder = kFirstProcessSlot;
}

Tracee& Supervisor::Adopt(std::unique_ptr<Tracee> tracee) {
  Tracee& adopted = *tracee;
  by_slot_[adopted.slot()] = &adopted;
  tracees_[adopted.pid()] = std::move(tracee);
  return adopted;
}

void Supervisor::Run(Session& session) {
  RunUntilHeld(session);
  RemoveAll();
}

void Supervisor::Continue(Tracee& tracee) {
  held_ = aborted_ = false;
  if (!tracee.pending_status) tracee.Resume();
  while (const std::optional<int> status = std::exchange(tracee.pending_status, std::nullopt)) {
    if (WIFSTOPPED(*status)) OnStop(tracee, *status);
  }
}

void Supervisor::RunUntilHeld(Session& session) {
  session_ = &session;
  aborted_ = false;
  const sigset_t set = ChildSignal();
  for (std::int64_t next_tick = 0; !tracees_.empty() && !aborted_ && !held_;) {
    const std::int64_t wait = next_tick - MonotonicNow();
    if (wait <= 0) {
      // A lane may have passed the turn to a process just as that was killed.
      if (Holder() == nullptr) ReassignTurn();
      for (const auto& [pid, tracee] : tracees_) {
        if (tracee->held_signals != 0) Interrupt(*tracee);
      }
      next_tick = session.OnTick() + MonotonicNow();
    } else if (!HandleNextEvent()) {
      const timespec limit{wait / kSecond, wait % kSecond};
      sigtimedwait(&set, nullptr, &limit);
    }
  }
}

void Supervisor::RemoveAll() {
  for (const auto& [pid, tracee] : tracees_) kill(pid, SIGKILL);
  while (!tracees_.empty()) Remove(*tracees_.begin()->second);
}

void Supervisor::Release() {
  const Tracee& tracee = *TraceeIn(kFirstProcessSlot);
  Interrupt(tracee);
  tracee.AwaitStop();
  ptrace(PTRACE_DETACH, tracee.pid(), 0, 0);
}

void Supervisor::ExitGuest(int status) {
  const auto first = tracees_.find(world_.setup.pid);
  if (first == tracees_.end()) return;
  const Tracee& tracee = *first->second;
  // It may be stopped already, and then this fails.
  if (unsigned long unused = 0; ptrace(PTRACE_GETEVENTMSG, tracee.pid(), 0, &unused) != 0) {
    Interrupt(tracee);
    tracee.AwaitStop();
  }
  if (!tracee.Load(TraceePtr<char>{kGate})) return;
  Registers registers(tracee);
  registers.PrepareExit(status);
  registers.Apply(tracee);
  do {
    tracee.Resume();
  } while (WIFSTOPPED(tracee.AwaitStop()));
}

void Supervisor::Abort() { aborted_ = true; }

void Supervisor::Remove(Tracee& tracee) {
  kill(tracee.pid(), SIGKILL);
  Forget(tracee);
}

void Supervisor::Forget(Tracee& tracee) {
  const pid_t pid = tracee.pid();
  Reap(pid);
  std::erase_if(by_slot_, [&tracee](const auto& entry) { return entry.second == &tracee; });
  tracees_.erase(pid);
}

void Supervisor::Interrupt(const Tracee& tracee) const {
  ptrace(PTRACE_INTERRUPT, tracee.pid(), 0, 0);
}

Tracee* Supervisor::TraceeIn(std::uint32_t slot) const {
  const auto found = by_slot_.find(slot);
  return found != by_slot_.end() ? found->second : nullptr;
}

bool Supervisor::HandleNextEvent() {
  // Looking without collecting keeps a death from the guest's parent until we are ready.
  siginfo_t info{};
  if (waitid(P_ALL, 0, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) != 0 ||
      info.si_pid == 0) {
    return false;
  }
  const auto found = tracees_.find(info.si_pid);
  const bool died =
      info.si_code == CLD_EXITED || info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED;
  if (died && found != tracees_.end()) {
    OnDeath(*found->second, WaitStatusOf(info));
    return true;
  }
  int status = 0;
  if (waitpid(info.si_pid, &status, __WALL | WNOHANG | WUNTRACED) != info.si_pid) return true;
  if (found == tracees_.end()) {
    if (!died) early_stops_[info.si_pid] = status;
    return true;
  }
  Tracee& tracee = *found->second;
  if (!WIFSTOPPED(status)) {
    OnDeath(tracee, status);  // It was killed between the look and the collection.
    return true;
  }
  for (std::optional<int> next = status; next && WIFSTOPPED(*next);
       next = std::exchange(tracee.pending_status, std::nullopt)) {
    try {
      OnStop(tracee, *next);
    } catch (const std::exception&) {
      // Whatever fails on a process that was killed meanwhile is no reason to end the others.
      if (unsigned long unused = 0;
          ptrace(PTRACE_GETEVENTMSG, info.si_pid, 0, &unused) == 0 || doorbell_ < 0)
        throw;
      break;
    }
  }
  return true;
}

void Supervisor::OnStop(Tracee& tracee, int status) {
  ++stops_;
  int signal = 0;
  switch (status >> 16) {
    case PTRACE_EVENT_EXEC:
      OnExec(tracee);
      break;
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
    case PTRACE_EVENT_CLONE:
      OnFork(tracee);
      break;
    case PTRACE_EVENT_STOP:
      if (WSTOPSIG(status) != SIGTRAP) {
        ptrace(PTRACE_LISTEN, tracee.pid(), 0, 0);  // It stays stopped, as it would natively.
        return;
      }
      if (tracee.held_signals != 0) tracee.HoldSignals(0);
      if (tracee.has_agent()) session_->OnInterrupted(tracee);
      break;
    default:
      if (siginfo_t info{}; ptrace(PTRACE_GETSIGINFO, tracee.pid(), 0, &info) == 0) {
        signal = tracee.has_agent() ? OnSignal(tracee, info) : info.si_signo;
      }
  }
  if (!tracee.pending_status && !aborted_ && !held_) tracee.Resume(signal);
}

void Supervisor::OnExec(Tracee& tracee) {
  if (!Registers(tracee).is_64_bit()) {
    Say(fmt::format("process {} started a 32-bit program and was killed; use a 64-bit build of it",
                    tracee.pid()));
    kill(tracee.pid(), SIGKILL);
    return;
  }
  const auto own_fds =
      tracee.has_agent() ? world_.state.processes[tracee.slot()].own_fds : world_.setup.own_fds;
  tracee.AttachMemory(std::make_shared<Patcher>());
  tracee.patcher().AddArena(kFarArena, kArenaSize);
  tracee.syscall_traps.clear();
  tracee.wanted_patches.clear();
  DescribeBootImage(tracee, world_.control,
                    [this](const std::string& source, const std::string& path) {
                      return session_->IdentifyFile(source, path);
                    });
  InjectAgent(tracee, own_fds[kImageFd], own_fds[kWorldFd],
              [&](const siginfo_t& info) { PostSignal(tracee, info); });
}

void Supervisor::OnFork(Tracee& parent) {
  unsigned long message = 0;
  if (ptrace(PTRACE_GETEVENTMSG, parent.pid(), 0, &message) != 0) return;
  const auto pid = static_cast<pid_t>(message);
  const std::uint32_t slot = world_.control.forking_slot % kMaxProcesses;
  Tracee& child = Adopt(std::make_unique<Tracee>(pid, slot));
  parent.children.insert(pid);
  if (early_stops_.erase(pid) == 0) child.AwaitStop();
  child.AttachMemory(world_.control.fork_shares_memory
                         ? parent.shared_patcher()
                         : std::make_shared<Patcher>(parent.patcher()));
  child.Resume();
}

void Supervisor::OnDeath(Tracee& tracee, int status) {
  Control& control = world_.control;
  const bool held_turn = Holder() == &tracee;
  const Message death{Message::kDied, tracee.slot(), tracee.pid(), status, {}};
  session_->OnDeath(tracee, status, !held_turn || std::exchange(control.leaving, false));
  Forget(tracee);
  Post(death);
  if (held_turn && !aborted_) ReassignTurn();
}

void Supervisor::ReassignTurn() {
  if (by_slot_.empty()) return;
  Control& control = world_.control;
  control.idle = control.replies_waiting = control.may_offload = false;
  control.orphaned = true;
  GiveTurn(control, by_slot_.begin()->first);
}

int Supervisor::OnSignal(Tracee& tracee, const siginfo_t& info) {
  if (ServeVsyscall(tracee, info) || session_->OnSignal(tracee, info)) return 0;
  const int signal = info.si_signo;
  const bool from_cpu = info.si_code > 0 && DefaultActionOf(signal) == DefaultAction::kCore;
  if (signal == SIGSYS && info.si_code == kSeccompTrap) {
    OnSyscallTrap(tracee);
    return 0;
  }
  if (signal == SIGTRAP && info.si_code == SI_KERNEL && OnBreakpoint(tracee)) return 0;
  if (from_cpu) return OnFault(tracee, info);
  if (signal == world_.control.passing_signal && info.si_code == SI_TKILL && &tracee == Holder()) {
    // A core dump should show the guest's thread, not the agent.
    const auto frame =
        tracee.Load(TraceePtr<Frame>{ContextAddress(world_.state.current_slot % kMaxThreads)});
    if (frame && DefaultActionOf(signal) == DefaultAction::kCore) {
      Registers registers(tracee);
      registers.Assign(*frame);
      registers.Apply(tracee);
    }
    return signal;
  }
  const SignalAction& action =
      world_.state.processes[tracee.slot()].actions[signal % (kMaxSignal + 1)];
  if (DefaultActionOf(signal) == DefaultAction::kStop && action.handler == SignalAction::kDefault) {
    return signal;
  }
  PostSignal(tracee, info);
  return 0;
}

void Supervisor::PostSignal(Tracee& tracee, const siginfo_t& info) {
  const bool of_death =
      info.si_signo == SIGCHLD && info.si_code >= CLD_EXITED && info.si_code <= CLD_DUMPED;
  if (of_death && tracee.children.erase(info.si_pid) > 0) return;
  // A timer that is faster than a stop would never let the lane run. It waits for the next tick.
  if (info.si_code == SI_TIMER || info.si_code == SI_KERNEL) {
    const std::int64_t now = MonotonicNow();
    if (now - std::exchange(tracee.last_timer_signal, now) < kShortestTimerPeriod) {
      tracee.HoldSignals(tracee.held_signals | SignalBit(info.si_signo));
    }
  }
  Post({Message::kSignal, tracee.slot(), tracee.pid(), 0, info});
}

void Supervisor::Post(const Message& message) {
  Control& control = world_.control;
  // Under a flood, signals are dropped so that there is room for every death.
  const std::uint32_t queued = control.messages_posted - control.messages_taken;
  if (doorbell_ < 0 ||
      (message.kind == Message::kSignal && queued >= control.messages.size() - kMaxProcesses)) {
    return;
  }
  control.messages[control.messages_posted % control.messages.size()] = message;
  ++control.messages_posted;
  eventfd_write(doorbell_, 1);
}

std::uint64_t Supervisor::Serve(Tracee& tracee, Request request,
                                const RequestArguments& arguments) {
  switch (request) {
    case Request::kAddArena:
      tracee.patcher().AddArena(arguments[0], kArenaSize);
      return 0;
    case Request::kOpenFile: {
      const UniqueFd file =
          tracee.OpenPart(fmt::format("fd/{}", static_cast<int>(arguments[0])), O_PATH);
      const std::string source = fmt::format("/proc/self/fd/{}", file.get());
      std::error_code ignored;
      return session_->IdentifyFile(source, std::filesystem::read_symlink(source, ignored));
    }
    case Request::kCodeMapped:
      return MapCode(tracee, arguments) ? 1 : 0;
    case Request::kCodeUnmapped:
      tracee.patcher().RemoveRange(arguments[0], arguments[1]);
      tracee.syscall_traps.clear();
      tracee.wanted_patches.clear();
      return 0;
    case Request::kFail:
      throw std::runtime_error(Printable(tracee.ReadText(arguments[0])));
    default:
      return session_->Serve(tracee, request, arguments);
  }
}

}  // namespace samerun
