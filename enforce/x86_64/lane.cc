// The kernel threads that the agent runs on, and the faults that they take.
#include <sys/prctl.h>

#include "enforce/runtime/clock.h"
#include "enforce/runtime/observer.h"
#include "enforce/x86_64/context.h"

namespace samerun::agent {
namespace {

constexpr std::uint64_t kHasRestorer = 0x04000000;

alignas(64) std::array<char, 64 * 1024UL> fault_stack;

// Sends a thread that faulted through the same door as one that reached a site.
void OnSignal(int signal, siginfo_t* info, void* raw_context) {
  greg_t* registers = static_cast<ucontext_t*>(raw_context)->uc_mcontext.gregs;
  if (ThisLane().helps) return OnSignalElsewhere(*info, registers);
  if (signal == kHelperInterrupt) return;
  if (Observed() && ObserveFault(*info, registers[REG_ERR])) return;
  const auto pc = Word(registers[REG_RIP]);
  if (pc >= Word(&samerun_copy) && pc < Word(&samerun_copy_end[0])) {
    registers[REG_RIP] = static_cast<greg_t>(Word(&samerun_copy_failed[0]));
    return;
  }
  if (InAgentCode(pc)) Fail("the agent crashed, perhaps because the guest wrote to its memory");
  Lane& lane = ThisLane();
  lane.fault = {{}, Word(registers[REG_ERR]), Word(registers[REG_TRAPNO])};
  lane.fault.info.si_signo = signal;
  lane.fault.info.si_code = info->si_code;
  lane.fault.info.si_addr =
      Word(info->si_addr) == pc ? reinterpret_cast<void*>(control.fault_address) : info->si_addr;
  EnterThroughDetour(lane, registers, {control.fault_address, pc, kFaultDetour, 0, 0, 0, 0, {}});
}

}  // namespace

void EnterThroughDetour(Lane& lane, greg_t* registers, const SiteDescriptor& detour) {
  lane.detour = detour;
  lane.scratch_rax = registers[REG_RAX];
  registers[REG_RAX] = static_cast<greg_t>(Word(&lane.detour));
  registers[REG_RIP] = kSiteEntry;
}

void EnterLane(Lane& lane) {
  lane.self = &lane;
  lane.entry = kSiteEntry;
  lane.context = nullptr;
  lane.countdown = 0;
  __builtin_ia32_wrgsbase64(Word(&lane));
  const stack_t stack{fault_stack.data(), 0, fault_stack.size()};
  Raw(SYS_sigaltstack, &stack, nullptr);
  const SignalAction action{Word(&OnSignal), SA_SIGINFO | SA_ONSTACK | kHasRestorer,
                            Word(&samerun_signal_return), 0};
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, kHelperInterrupt}) {
    Raw(SYS_rt_sigaction, signal, &action, nullptr, sizeof(SignalSet));
  }
}

long StartKernelThread(std::uint64_t flags, std::uint64_t stack_end, int* tid,
                       void (*function)(void*), void* argument) {
  auto* stack = reinterpret_cast<std::uint64_t*>(stack_end) - 3;
  stack[0] = Word(&samerun_helper_start);
  stack[1] = Word(function);
  stack[2] = Word(argument);
  return Raw(SYS_clone, flags, stack, tid, nullptr, 0);
}

void TrapCycleCounter() {
  SetClockFunction(0);  // The vDSO reads the counter.
  ThisLane().cycles_trapped = true;
  Raw(SYS_prctl, PR_SET_TSC, PR_TSC_SIGSEGV);
}

void AllowCycleCounter() { Raw(SYS_prctl, PR_SET_TSC, PR_TSC_ENABLE); }

}  // namespace samerun::agent
