// Signal frames, laid out as the kernel's so that unwinders and handlers can read them.
#include <ucontext.h>

#include <cstring>

#include "enforce/runtime/agent.h"
#include "enforce/x86_64/vector_state.h"

namespace samerun::agent {
namespace {

struct SignalFrame {
  std::uint64_t return_address;
  std::uint64_t flags;
  std::uint64_t link;
  stack_t stack;
  mcontext_t machine;
  SignalSet mask;
  siginfo_t info;
};

constexpr std::array<int, 16> kSlotOfRegister{REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                              REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                              REG_R12, REG_R13, REG_R14, REG_R15};
constexpr std::uint64_t kDirectionFlag = 0x400;
constexpr std::uint64_t kUserFlags = 0xcd5;
constexpr greg_t kUserSegments = 0x002b'0000'0000'0033;

// As much of the area as the guest's components reach.
std::size_t VectorBytes() {
  return (setup.vector_state & 0xe0) != 0 ? 2688 : (setup.vector_state & 4) != 0 ? 832 : 576;
}

template <typename T>
void Put(VectorState& area, std::size_t offset, T value) {
  std::memcpy(&area[offset], &value, sizeof value);
}

// XSAVE may skip registers that hold their initial values, and some of its fields differ between
// CPUs. The guest's memory must show neither.
void SaveCanonically(VectorState& area) {
  area = {};
  SaveVectors(area);
  if ((area[kXsaveHeaderAt] & 1) == 0) Put<std::uint16_t>(area, 0, 0x37f);
  std::memset(&area[6], 0, kControlRegisterAt - 6);  // The last x87 instruction and operand.
  Put<std::uint32_t>(area, kControlRegisterAt + 4, 0xffff);
  Put(area, kXsaveHeaderAt, setup.vector_state);
}

}  // namespace

bool PushSignalFrame(Frame& frame, const SignalAction& action, const Fault& fault,
                     std::uint64_t stack_top, SignalSet mask, const stack_t& alternate_stack) {
  VectorState& area = ThisLane().context->vector_state;
  const std::uint64_t vectors = (stack_top - VectorBytes()) & ~63UL;
  const std::uint64_t address = ((vectors - sizeof(SignalFrame)) & ~15UL) - 8;
  SignalFrame saved;
  std::memset(&saved, 0, sizeof saved);
  saved.return_address = action.restorer;
  saved.stack.ss_sp = alternate_stack.ss_sp;
  saved.stack.ss_flags = alternate_stack.ss_flags;
  saved.stack.ss_size = alternate_stack.ss_size;
  saved.mask = mask;
  saved.info = fault.info;
  greg_t* slots = saved.machine.gregs;
  for (int i = 0; i < 16; ++i) slots[kSlotOfRegister[i]] = static_cast<greg_t>(frame.registers[i]);
  slots[REG_RIP] = static_cast<greg_t>(frame.pc);
  slots[REG_EFL] = static_cast<greg_t>((frame.flags & kUserFlags) | 0x202);
  slots[REG_CSGSFS] = kUserSegments;
  slots[REG_ERR] = static_cast<greg_t>(fault.error_code);
  slots[REG_TRAPNO] = static_cast<greg_t>(fault.trap_number);
  slots[REG_OLDMASK] = static_cast<greg_t>(mask);
  if (fault.trap_number != 0) slots[REG_CR2] = static_cast<greg_t>(Word(fault.info.si_addr));
  saved.machine.fpregs = reinterpret_cast<fpregset_t>(vectors);
  SaveCanonically(area);
  if (!GuestPtr<std::uint8_t>(vectors).Store(area.data(), VectorBytes()) ||
      !GuestPtr<SignalFrame>(address).Store(saved)) {
    return false;
  }
  InitializeVectors(area);
  LoadVectors(area);
  frame.registers[kRdi] = fault.info.si_signo;
  frame.registers[kRsi] = address + offsetof(SignalFrame, info);
  frame.registers[kRdx] = address + offsetof(SignalFrame, flags);
  frame.registers[kRax] = 0;
  frame.stack_pointer() = address;
  frame.flags &= ~kDirectionFlag;
  frame.JumpTo(action.handler);
  return true;
}

bool PopSignalFrame(Frame& frame, SignalSet& mask, stack_t& alternate_stack) {
  Context& context = *ThisLane().context;
  SignalFrame saved;
  if (!GuestPtr<SignalFrame>(frame.stack_pointer() - 8).Load(saved)) return false;
  VectorState& area = context.vector_state;
  InitializeVectors(area);
  if (const GuestPtr<std::uint8_t> vectors(Word(saved.machine.fpregs)); vectors) {
    if (!vectors.Load(area.data(), VectorBytes())) return false;
    // XRSTOR faults on reserved bits.
    Put<std::uint16_t>(area, kControlRegisterAt + 2, 0);
    std::memset(&area[kXsaveHeaderAt], 0, kXsaveHeaderSize);
    Put(area, kXsaveHeaderAt, setup.vector_state);
  }
  LoadVectors(area);
  const greg_t* slots = saved.machine.gregs;
  for (int i = 0; i < 16; ++i) frame.registers[i] = slots[kSlotOfRegister[i]];
  frame.flags = slots[REG_EFL];
  frame.JumpTo(slots[REG_RIP]);
  if (frame.pc == context.fault_pc) frame.resume = context.fault_resume;
  mask = saved.mask;
  alternate_stack = saved.stack;
  return true;
}

}  // namespace samerun::agent
