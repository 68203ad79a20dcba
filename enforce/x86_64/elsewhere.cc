// Running one step of a guest thread on a helper, which is then another lane.
#include <cstring>

#include "enforce/runtime/code_map.h"
#include "enforce/x86_64/context.h"
#include "enforce/x86_64/vector_state.h"
#include "enforce/x86_64/vsyscall.h"

namespace samerun::agent {
namespace {

// A helper's memory while it runs a step.
struct Elsewhere {
  Lane lane;
  std::uint64_t helper_stack_pointer;
  bool trapped;  // At a site or a syscall, which no patch moves.
  alignas(64) std::array<char, 32 * 1024UL> fault_stack;
  std::array<char, kPageSize> agent_stack;
  Context context;
};

void EndStepElsewhere(Frame&) {
  Elsewhere& room = *reinterpret_cast<Elsewhere*>(&ThisLane());
  room.context.fs_base = ThreadPointer();
  SaveVectors(room.context.vector_state);
  samerun_switch_stack(&room.context.agent_stack_pointer, room.helper_stack_pointer);
}

}  // namespace

// Whatever stops a thread on a helper, it goes home. An instruction that trapped runs again there.
void OnSignalElsewhere(const siginfo_t& info, greg_t* registers) {
  std::uint64_t pc = registers[REG_RIP];
  const bool interrupted = info.si_code <= 0;
  // A trampoline may have registers in this lane's scratch words.
  if (interrupted && InTrampoline(pc)) return;
  if (!interrupted && info.si_signo == SIGSYS && VsyscallAt(Word(info.si_call_addr))) {
    // The kernel has returned from the function already.
    registers[REG_RSP] -= sizeof pc;
    pc = Word(info.si_call_addr);
  } else if (!interrupted && info.si_signo == SIGSYS) {
    pc -= kSyscallLength;
  }
  if (info.si_code == SI_KERNEL && info.si_signo == SIGTRAP) pc -= kTrapLength;
  reinterpret_cast<Elsewhere&>(ThisLane()).trapped = pc != Word(registers[REG_RIP]);
  EnterThroughDetour(ThisLane(), registers,
                     {interrupted ? pc : 0, pc, kRecallDetour, 0, 0, 0, 0, {}});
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

}  // namespace samerun::agent
