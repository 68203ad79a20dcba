// Contexts, the lane's kernel thread, and its faults.
#include <asm/prctl.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include <cstring>

#include "enforce/runtime/agent.h"
#include "enforce/runtime/clock.h"
#include "enforce/runtime/code_map.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/observer.h"
#include "enforce/x86_64/vector_state.h"

extern "C" {
#pragma GCC visibility push(hidden)
void samerun_switch_stack(std::uint64_t* save, std::uint64_t stack_pointer);
void samerun_first_resume();
void samerun_resume();
void samerun_helper_start();
void samerun_signal_return();
extern const char samerun_copy_end[], samerun_copy_failed[];
#pragma GCC visibility pop
}

namespace samerun::agent {
namespace {

constexpr std::uint64_t kHasRestorer = 0x04000000;
constexpr std::uint64_t kInitialFlags = 0x202;

alignas(64) std::array<char, 64 * 1024UL> fault_stack;

std::uint64_t ThreadPointer() { return __builtin_ia32_rdfsbase64(); }

// Makes samerun_switch_stack "return" into samerun_first_resume with the stack pointer at the
// frame.
void PrepareFirstResume(Context& context, void (*start)() = samerun_first_resume) {
  constexpr int kSavedRegisters = 6;
  auto* top = reinterpret_cast<std::uint64_t*>(&context);
  top[-1] = Word(start);
  context.agent_stack_pointer = Word(top - 1 - kSavedRegisters);
  context.fault_pc = 0;
}

void Enter(Context& to, std::uint64_t& save) {
  if (Observed()) ObserveSwitch();
  ThisLane().context = &to;
  __builtin_ia32_wrfsbase64(to.fs_base);
  LoadVectors(to.vector_state);
  samerun_switch_stack(&save, to.agent_stack_pointer);
}

// A helper's memory while it runs a step.
struct Elsewhere {
  Lane lane;
  std::uint64_t helper_stack_pointer;
  bool trapped;  // At a site or a syscall, which no patch moves.
  alignas(64) std::array<char, 32 * 1024UL> fault_stack;
  std::array<char, kPageSize> agent_stack;
  Context context;
};

void EnterThroughDetour(Lane& lane, greg_t* registers, const SiteDescriptor& detour) {
  lane.detour = detour;
  lane.scratch_rax = registers[REG_RAX];
  registers[REG_RAX] = static_cast<greg_t>(Word(&lane.detour));
  registers[REG_RIP] = kSiteEntry;
}

void EndStepElsewhere(Frame&) {
  Elsewhere& room = *reinterpret_cast<Elsewhere*>(&ThisLane());
  room.context.fs_base = ThreadPointer();
  SaveVectors(room.context.vector_state);
  samerun_switch_stack(&room.context.agent_stack_pointer, room.helper_stack_pointer);
}

// Whatever stops a thread on a helper, it goes home. An instruction that trapped runs again there.
void OnSignalElsewhere(const siginfo_t& info, greg_t* registers) {
  std::uint64_t pc = registers[REG_RIP];
  const bool interrupted = info.si_code <= 0;
  // A trampoline may have registers in this lane's scratch words.
  if (interrupted && InTrampoline(pc)) return;
  if (!interrupted && info.si_signo == SIGSYS) pc -= 2;
  if (info.si_code == SI_KERNEL && info.si_signo == SIGTRAP) pc -= 1;
  reinterpret_cast<Elsewhere&>(ThisLane()).trapped = pc != Word(registers[REG_RIP]);
  EnterThroughDetour(ThisLane(), registers,
                     {interrupted ? pc : 0, pc, kRecallDetour, 0, 0, 0, 0, {}});
}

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

void CompleteSyscall(Frame& frame) {
  // Flags that the last instruction left undefined must not differ between CPUs.
  frame.registers[kRcx] = frame.pc;
  frame.registers[kR11] = kInitialFlags;
}

void InitializeContext(Context& context, std::uint64_t entry, std::uint64_t stack_pointer) {
  context.frame = {};
  context.frame.flags = kInitialFlags;
  context.frame.stack_pointer() = stack_pointer;
  context.frame.JumpTo(entry);
  context.fs_base = 0;
  InitializeVectors(context.vector_state);
  PrepareFirstResume(context);
}

void CloneContext(Context& child) {
  child.frame = ThisFrame();
  child.frame.result() = 0;
  child.fs_base = ThreadPointer();
  SaveVectors(child.vector_state);
  PrepareFirstResume(child);
}

std::uint64_t VectorDigest() {
  VectorState& area = ThisLane().context->vector_state;
  __builtin_ia32_fxsave64(area.data());
  return DigestOfVectors(area.data());
}

void SwitchContext(Context& to) {
  Context& from = *ThisLane().context;
  from.fs_base = ThreadPointer();
  SaveVectors(from.vector_state);
  Enter(to, from.agent_stack_pointer);
}

void StartContext(Context& to) {
  std::uint64_t unused = 0;
  Enter(to, unused);
  __builtin_unreachable();
}

void PrepareStepElsewhere(std::uint64_t address) {
  Elsewhere& room = *reinterpret_cast<Elsewhere*>(address);
  // The memory may have been a buffer, and XSAVE leaves most of its header as it is.
  room.lane = {};
  std::memset(&room.context.vector_state[kXsaveHeaderAt], 0, kXsaveHeaderSize);
  room.lane.self = &room.lane;
  room.lane.entry = kSiteEntry;
  room.lane.countdown = ThisLane().countdown;
  room.lane.context = &room.context;
  room.lane.on_site = EndStepElsewhere;
  room.lane.helps = true;
  room.context.frame = ThisFrame();
  room.context.fs_base = ThreadPointer();
  SaveVectors(room.context.vector_state);
  PrepareFirstResume(room.context, samerun_resume);
}

bool RunStepElsewhere(std::uint64_t address) {
  Elsewhere& room = *reinterpret_cast<Elsewhere*>(address);
  const Lane& home = ThisLane();
  const stack_t stack{room.fault_stack.data(), 0, room.fault_stack.size()};
  Raw(SYS_sigaltstack, &stack, nullptr);
  __builtin_ia32_wrgsbase64(Word(&room.lane));
  __builtin_ia32_wrfsbase64(room.context.fs_base);
  LoadVectors(room.context.vector_state);
  samerun_switch_stack(&room.helper_stack_pointer, room.context.agent_stack_pointer);
  __builtin_ia32_wrgsbase64(Word(&home));
  // The memory may next be a buffer.
  const stack_t none{nullptr, SS_DISABLE, 0};
  Raw(SYS_sigaltstack, &none, nullptr);
  return room.context.frame.site != &room.lane.detour || room.trapped;
}

void TakeStepBack(std::uint64_t address) {
  Elsewhere& room = *reinterpret_cast<Elsewhere*>(address);
  ThisFrame() = room.context.frame;
  ThisLane().countdown = room.lane.countdown;
  ThisLane().detour = room.lane.detour;
  if (ThisFrame().site == &room.lane.detour) ThisFrame().site = &ThisLane().detour;
  __builtin_ia32_wrfsbase64(room.context.fs_base);
  LoadVectors(room.context.vector_state);
}

void MarkRecalled(Frame& frame) {
  ThisLane().detour = {0, frame.resume, kRecallDetour, 0, 0, 0, 0, {}};
  frame.site = &ThisLane().detour;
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

long ThreadPointerControl(const Call& call) {
  switch (call.Int(0)) {
    case ARCH_SET_FS:
      if (call[1] >> 47 != 0) return -EPERM;
      __builtin_ia32_wrfsbase64(call[1]);
      return 0;
    case ARCH_GET_FS:
      return call.Ptr<std::uint64_t>(1).Return(ThreadPointer());
    case ARCH_GET_GS:
      return call.Ptr<std::uint64_t>(1).Return(0);
    default:
      return -EINVAL;  // GS is the lane's, and contexts have no room for AMX or shadow stacks.
  }
}

}  // namespace samerun::agent
