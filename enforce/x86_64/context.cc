// Making guest threads' contexts, and switching between them.
#include "enforce/x86_64/context.h"

#include <asm/prctl.h>

#include "enforce/runtime/observer.h"
#include "enforce/syscalls/handlers.h"
#include "enforce/x86_64/vector_state.h"

namespace samerun::agent {
namespace {

constexpr std::uint64_t kInitialFlags = 0x202;

void Enter(Context& to, std::uint64_t& save) {
  if (Observed()) ObserveSwitch();
  ThisLane().context = &to;
  __builtin_ia32_wrfsbase64(to.fs_base);
  LoadVectors(to.vector_state);
  samerun_switch_stack(&save, to.agent_stack_pointer);
}

}  // namespace

void PrepareFirstResume(Context& context, void (*start)()) {
  constexpr int kSavedRegisters = 6;
  auto* top = reinterpret_cast<std::uint64_t*>(&context);
  top[-1] = Word(start);
  context.agent_stack_pointer = Word(top - 1 - kSavedRegisters);
  context.fault_pc = 0;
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
