// The supervisor's part in sites: it plants them, and leads a thread that traps at one to its
// trampoline.
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "schedstore/support/error.h"
#include "supervisor/trace/supervisor.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

// Each try catches one more way into a syscall.
constexpr int kPlantsPerSyscall = 4;
constexpr std::uint64_t kTrapsBeforeClearingLanes = 256;

void JumpTo(const Tracee& tracee, Registers& registers, std::uint64_t trampoline) {
  if (trampoline == 0) {
    throw UserError(
        Cause{fmt::format("there is no room to patch the guest's code at {:#x}", registers.pc())},
        Remedy{"report this, with the program"});
  }
  registers.set_result(registers.number());
  registers.set_pc(trampoline);
  registers.Apply(tracee);
}

void ApplyWantedPatches(Tracee& tracee) {
  for (const auto& [address, kind] : std::exchange(tracee.wanted_patches, {})) {
    if (kind == SiteKind::kSyscall) ++tracee.syscall_traps[address];
    tracee.patcher().Plant(tracee, {address, kind});
  }
}

}  // namespace

bool Supervisor::MapCode(Tracee& tracee, const RequestArguments& arguments) {
  const auto [file, start, end, offset, unused, unused_too] = arguments;
  const std::shared_ptr<const Module> module = session_->ModuleOf(file);
  const std::optional<std::uint64_t> bias = module ? module->BiasOf(start, offset) : std::nullopt;
  if (!bias) return false;
  const MappedModule mapping{module, start, end, *bias};
  tracee.patcher().RemoveRange(start, end);
  tracee.patcher().AddModule(mapping);
  std::vector<SiteRequest> requests;
  for (const FoundSite& site : module->Sites()) {
    const std::uint64_t address = *bias + site.offset;
    if (address >= start && address < end) requests.push_back({address, site.kind, site.tag});
  }
  std::ranges::move(session_->ExtraSites(tracee, mapping), std::back_inserter(requests));
  tracee.patcher().PlantAll(tracee, requests);
  // The search for sites has touched all of the code, which we need not keep resident.
  madvise(const_cast<std::byte*>(module->bytes().data()), module->bytes().size(), MADV_DONTNEED);
  world_.control.module = {start, end, *bias, module->id()};
  return true;
}

// Code cannot be changed while another lane runs it. Clearing the lanes costs them a step each, so
// it waits until the traps have cost about as much.
void Supervisor::PatchSoon(Tracee& tracee, std::uint64_t address, SiteKind kind) {
  tracee.wanted_patches[address] = kind;
  if (world_.control.threads_away == 0) {
    ApplyWantedPatches(tracee);
  } else if (++unpatched_traps_ % kTrapsBeforeClearingLanes == 0) {
    world_.control.patches_wanted = true;
  }
}

void Supervisor::OnSyscallTrap(Tracee& tracee) {
  Registers registers(tracee);
  const std::uint64_t address = registers.pc() - kSyscallLength;
  if (InAgent(address)) {
    Say(
        fmt::format("a seccomp filter of the guest's forbids syscall {}, and the guest was killed; "
                    "turn that filter off",
                    registers.number()));
    kill(tracee.pid(), SIGKILL);
    return;
  }
  Patcher& patcher = tracee.patcher();
  const bool in_module = patcher.ModuleAt(address) != nullptr;
  if (in_module && tracee.syscall_traps[address] < kPlantsPerSyscall) {
    PatchSoon(tracee, address, SiteKind::kSyscall);
  }
  const auto planted = in_module ? patcher.TrampolineAt(address) : std::nullopt;
  JumpTo(tracee, registers,
         planted ? *planted : patcher.Detour(tracee, address, SiteKind::kSyscall));
}

bool Supervisor::OnBreakpoint(Tracee& tracee) {
  Registers registers(tracee);
  const std::uint64_t address = registers.pc() - kTrapLength;
  if (address == kAskTrap) {
    const auto request = static_cast<Request>(registers.number());
    if (request == Request::kPatch) {
      // The other processes wait for the turn, inside the agent.
      for (const auto& [pid, other] : tracees_) ApplyWantedPatches(*other);
      world_.control.patches_wanted = false;
      return true;
    }
    const std::uint64_t result = Serve(tracee, request, registers.arguments());
    // The session may have run the tracee meanwhile.
    registers = Registers(tracee);
    registers.set_result(result);
    registers.Apply(tracee);
    return true;
  }
  for (const SiteRequest& site : tracee.patcher().SitesAt(address)) {
    if (site.trap_only) PatchSoon(tracee, address, site.kind);
  }
  const std::optional<std::uint64_t> trampoline = tracee.patcher().TrampolineAt(address);
  if (trampoline) JumpTo(tracee, registers, *trampoline);
  return trampoline.has_value();
}

int Supervisor::OnFault(Tracee& tracee, const siginfo_t& info) {
  Registers registers(tracee);
  Patcher& patcher = tracee.patcher();
  const auto reader =
      info.si_code == SI_KERNEL ? CycleReaderAt(tracee, registers.pc()) : std::nullopt;
  if (info.si_signo == SIGSEGV && reader && !InAgentCode(registers.pc())) {
    JumpTo(tracee, registers, patcher.Detour(tracee, registers.pc(), *reader));
    return 0;
  }
  world_.control.fault_address = patcher.GuestAddress(registers.pc()).value_or(registers.pc());
  return info.si_signo;
}

}  // namespace samerun
