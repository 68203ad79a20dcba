#include "enforce/patch/x86_64/trampoline.h"

namespace samerun {
namespace {

constexpr int kRax = 0;
constexpr int kRcx = 1;
constexpr int kGs = 0x65;
constexpr int kRexW = 0x48;
constexpr int kTrap = 0xcc;
constexpr int kLinkSize = 14;

int ByteAt(std::span<const std::byte> bytes, std::size_t index) {
  return std::to_integer<int>(bytes[index]);
}

}  // namespace

bool WithinReach(std::uint64_t from, std::uint64_t to) {
  constexpr std::uint64_t kReach = (1ULL << 31) - kCodePageSize;
  return to - from + kReach < 2 * kReach;
}

bool WithinShortReach(std::uint64_t from, std::uint64_t to) {
  return to - (from + kShortJumpSize) + 128 < 256;
}

std::uint64_t Assembler::MaxStubSize(const SiteRequest& request) {
  return 192 + 32 * request.witnesses.size();
}

void Assembler::Emit(std::initializer_list<int> bytes) {
  for (const int byte : bytes) code_.push_back(static_cast<std::byte>(byte));
}

void Assembler::Emit(std::span<const std::byte> bytes) {
  code_.insert(code_.end(), bytes.begin(), bytes.end());
}

template <typename T>
void Assembler::EmitValue(const T& value) {
  Emit(std::as_bytes(std::span(&value, 1)));
}

void Assembler::Trap() { Emit({kTrap}); }

void Assembler::ShortJump(std::uint64_t target) {
  Emit({0xeb, static_cast<int>(target - here() - kShortJumpSize)});
}

void Assembler::Jump(std::uint64_t target) {
  const auto distance = static_cast<std::uint32_t>(target - here() - kJumpSize);
  Emit({0xe9});
  EmitValue(distance);
}

std::uint64_t Assembler::Link(std::uint64_t target) {
  const std::uint64_t link = here();
  if (target == link + kLinkSize) {
    Emit({0x66, 0x66, 0x66, 0x66, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0});  // One long nop.
  } else if (WithinReach(link, target)) {
    Jump(target);
    code_.resize(code_.size() + kLinkSize - kJumpSize, std::byte{kTrap});
  } else {
    Emit({0xff, 0x25, 0, 0, 0, 0});  // jmp [rip]
    EmitValue(target);
  }
  return link;
}

void Assembler::Save(int reg, int lane_offset) {
  Emit({kGs, kRexW, 0x89, reg << 3 | 4, 0x25, lane_offset, 0, 0, 0});
}

void Assembler::Load(int reg, int lane_offset) {
  Emit({kGs, kRexW, 0x8b, reg << 3 | 4, 0x25, lane_offset, 0, 0, 0});
}

void Assembler::JumpThroughLane(int lane_offset) {
  Emit({kGs, 0xff, 0x24, 0x25, lane_offset, 0, 0, 0});
}

// Ends an instruction with the bytes of the original from `from` on.
void Assembler::Copy(const Instruction& instruction, std::span<const std::byte> bytes,
                     std::size_t from) {
  if (instruction.relative_at != 0) {
    const std::uint64_t end = here() + instruction.length - from;
    Emit(bytes.first(instruction.relative_at).subspan(from));
    EmitValue(static_cast<std::uint32_t>(instruction.target - end));
    from = instruction.relative_at + sizeof(std::uint32_t);
  }
  Emit(bytes.subspan(from));
}

std::uint64_t Assembler::Branch(const Instruction& instruction, std::span<const std::byte> bytes) {
  const int opcode = ByteAt(bytes, instruction.relative_at - 1);
  if (opcode < 0xe0) {  // A jcc, short or long: the opposite condition skips the link.
    Emit({0x70 | ((opcode & 15) ^ 1), kLinkSize});
    return Link(instruction.target);
  }
  // loop, jrcxz and xbegin have no opposite.
  Emit(bytes.first(instruction.relative_at));
  Emit({kShortJumpSize});
  for (int i = instruction.relative_at + 1; i < instruction.length; ++i) Emit({0});
  ShortJump(here() + kShortJumpSize + kLinkSize);
  return Link(instruction.target);
}

// Turns `call operand` into `mov rax, operand`.
void Assembler::LoadCallTarget(const Instruction& instruction, std::span<const std::byte> bytes) {
  int rex = kRexW;
  for (std::size_t i = 0; i < instruction.prefixes; ++i) {
    const int prefix = ByteAt(bytes, i);
    if (prefix == 0x64 || prefix == kGs || prefix == 0x67) Emit({prefix});
    rex = kRexW | ((prefix & 0xf0) == 0x40 ? prefix & 3 : 0);
  }
  Emit({rex, 0x8b, ByteAt(bytes, instruction.prefixes + 1) & 0xc7});
  Copy(instruction, bytes, instruction.prefixes + 2);
}

// Calls are emulated, so that the stack holds the same return address as without the patch.
void Assembler::PushReturnAddress(std::uint64_t address) {
  ShortJump(here() + kShortJumpSize + sizeof address);
  EmitValue(address);
  Emit({0xff, 0x35});  // push [rip - 14]
  EmitValue(std::int32_t{-14});
}

std::uint64_t Assembler::Relocate(const Instruction& instruction,
                                  std::span<const std::byte> bytes) {
  switch (instruction.flow) {
    case Flow::kBranch:
      return Branch(instruction, bytes);
    case Flow::kJump:
      return Link(instruction.target);
    case Flow::kCall:
      PushReturnAddress(instruction.end());
      return Link(instruction.target);
    case Flow::kIndirectCall:
      Save(kRax, kLaneScratchRax);
      LoadCallTarget(instruction, bytes);
      Save(kRax, kLaneScratchRcx);
      Load(kRax, kLaneScratchRax);
      PushReturnAddress(instruction.end());
      JumpThroughLane(kLaneScratchRcx);
      return 0;
    default:
      Copy(instruction, bytes, 0);
      if (bytes.back() == std::byte{0x05} && instruction.flow == Flow::kSyscall) {
        Emit({kRexW, 0xb9});  // mov rcx, imm64: a syscall leaves its return address there.
        EmitValue(instruction.end());
      }
      return 0;
  }
}

// Into ecx, whose own value is in the lane.
void Assembler::LoadWitness(const Witness& witness) {
  if (witness.kind == Witness::kMemory) {
    Emit({kRexW, 0xb9});  // mov rcx, imm64
    EmitValue(witness.where);
    Emit({0x8b, 0x09});  // mov ecx, [rcx]
  } else if (const int reg = static_cast<int>(witness.where & 15); reg == kRcx) {
    Load(kRcx, kLaneScratchRcx);
  } else {
    Emit({0x40 | reg >> 3, 0x8b, 0xc8 | (reg & 7)});  // mov ecx, reg
  }
}

void Assembler::JumpUnlessRcxIsZero(std::uint64_t target) {
  Emit({0xe3, kJumpSize});  // jrcxz
  Jump(target);
}

std::uint64_t Assembler::Stub(const SiteDescriptor& descriptor,
                              std::span<const Witness> witnesses) {
  while (here() % alignof(SiteDescriptor) != 0) Trap();
  const std::uint64_t descriptor_address = here();
  EmitValue(descriptor);
  std::uint64_t entry = here();
  if (descriptor.kind == SiteKind::kLoop || descriptor.kind == SiteKind::kSeek) {
    const std::uint64_t pass = here();
    Load(kRcx, kLaneScratchRcx);
    Link(descriptor.resume);
    entry = here();
    Save(kRcx, kLaneScratchRcx);
    if (descriptor.kind == SiteKind::kLoop) {
      Load(kRcx, kLaneCountdown);
      Emit({kRexW, 0x8d, 0x49, 0xff});  // lea rcx, [rcx - 1]
      Save(kRcx, kLaneCountdown);
      JumpUnlessRcxIsZero(pass);
    } else {
      for (const Witness& witness : witnesses) {
        LoadWitness(witness);
        Emit({0x8d, 0x89});  // lea ecx, [rcx + disp32]
        EmitValue(0 - witness.value);
        JumpUnlessRcxIsZero(pass);
      }
    }
    Load(kRcx, kLaneScratchRcx);
  }
  Save(kRax, kLaneScratchRax);
  Emit({kRexW, 0x8d, 0x05});  // lea rax, [rip + disp32]
  EmitValue(static_cast<std::uint32_t>(descriptor_address - here() - sizeof(std::uint32_t)));
  JumpThroughLane(kLaneEntry);
  return entry;
}

}  // namespace samerun
