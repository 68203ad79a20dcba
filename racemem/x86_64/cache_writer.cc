#include "racemem/x86_64/cache_writer.h"

#include <Zydis/Register.h>

#include <algorithm>
#include <bit>

#include "enforce/patch/x86_64/trampoline.h"

namespace samerun {
namespace {

constexpr int kRexW = 0x48;
constexpr int kStore = 0x89;
constexpr int kLoad = 0x8b;
constexpr int kLea = 0x8d;
constexpr int kJump = 0xe9;
constexpr int kShortJump = 0xeb;
constexpr int kJumpIfRcxIsZero = 0xe3;

constexpr std::uint64_t kSavedRax = kCacheData + offsetof(CacheData, saved);
constexpr std::uint64_t kSavedRcx = kSavedRax + 8;
constexpr std::uint64_t kTarget = kCacheData + offsetof(CacheData, target);
constexpr std::uint64_t kAwaited = kCacheData + offsetof(CacheData, awaited);
constexpr std::uint64_t kEpoch = kCacheData + offsetof(CacheData, epoch);
constexpr std::uint64_t kBuckets = kCacheData + offsetof(CacheData, buckets);
static_assert(kCacheCode + kCacheSize - kTraceCursor < INT32_MAX && kPageTableSize == 1 << 24);

}  // namespace

void CacheWriter::Emit(std::initializer_list<int> bytes) {
  for (const int byte : bytes) code_.push_back(static_cast<std::byte>(byte));
}

void CacheWriter::Emit(std::span<const std::byte> bytes) {
  for (const std::byte byte : bytes) code_.push_back(byte);
}

template <typename T>
void CacheWriter::EmitValue(T value) {
  Emit(std::as_bytes(std::span(&value, 1)));
}

void CacheWriter::EmitDistance(std::uint64_t target) {
  EmitValue(static_cast<std::uint32_t>(target - here() - sizeof(std::uint32_t)));
}

void CacheWriter::WithData(int opcode, int reg, std::uint64_t address) {
  Emit({kRexW | reg >> 3 << 2, opcode, (reg & 7) << 3 | 5});
  EmitDistance(address);
}

// For rax or rcx, and an operand that is not relative to the instruction.
void CacheWriter::WithOperand(int opcode, int reg, const Decoded& decoded,
                              const ZydisDecodedOperandMem& memory) {
  const bool has_base = memory.base != ZYDIS_REGISTER_NONE;
  const int base = has_base ? ZydisRegisterGetId(memory.base) : int{kRbp};
  const int index =
      memory.index != ZYDIS_REGISTER_NONE ? ZydisRegisterGetId(memory.index) : int{kRsp};
  const int scale = memory.scale != 0 ? std::countr_zero(memory.scale) : 0;
  if (decoded.instruction.address_width == 32) Emit({0x67});
  Emit({kRexW | index >> 3 << 1 | base >> 3, opcode, (has_base ? 0x80 : 0) | reg << 3 | 4,
        scale << 6 | (index & 7) << 3 | (base & 7)});
  EmitValue(static_cast<std::int32_t>(memory.disp.value));
}

void CacheWriter::Constant(int reg, std::uint64_t value) {
  Emit({kRexW | reg >> 3, 0xb8 | (reg & 7)});
  EmitValue(value);
}

std::size_t CacheWriter::SkipFromHere(int opcode) {
  Emit({opcode, 0});
  return code_.size();
}

void CacheWriter::SkipToHere(std::size_t from) {
  code_[from - 1] = static_cast<std::byte>(code_.size() - from);
}

void CacheWriter::Trap() { Emit({0xcc}); }

void CacheWriter::ExitTo(std::uint64_t target) {
  Emit({kJump});
  exits_.push_back({here(), target});
  EmitValue(0);
}

void CacheWriter::LookUp() {
  WithData(kStore, kRax, kSavedRax);
  WithData(kStore, kRcx, kSavedRcx);
  WithData(kLoad, kRax, kTarget);
  Emit({0x0f, 0xb7, 0xc0});  // movzx eax, ax
  WithData(kLea, kRcx, kBuckets);
  Emit({0xff, 0x24, 0xc1});  // jmp [rcx + rax * 8]
}

void CacheWriter::Check(std::uint64_t key, std::uint64_t next) {
  WithData(kLoad, kRax, kTarget);
  Constant(kRcx, -key);
  Emit({kRexW, kLea, 0x0c, 0x01, kJumpIfRcxIsZero, kJumpSize, kJump});  // lea rcx, [rcx + rax]
  EmitDistance(next);
  WithData(kLoad, kRax, kSavedRax);
  WithData(kLoad, kRcx, kSavedRcx);
}

void CacheWriter::Site(const SiteRequest& request, std::span<const std::byte> bytes) {
  const bool replaces = ReplacesInstruction(request.kind);
  const Effect effect = replaces ? Recognize(bytes).value_or(Effect{}) : Effect{};
  SiteDescriptor descriptor{request.address, request.address + bytes.size(),
                            request.kind,    static_cast<std::uint8_t>(bytes.size()),
                            effect.reg,      effect.width,
                            request.tag,     request.detail};
  if (!replaces) {
    Assembler trial(here() + kJumpSize);
    trial.Stub(descriptor, request.witnesses);
    descriptor.resume = trial.here();
  }
  Assembler stub(here() + kJumpSize);
  const std::uint64_t entry = stub.Stub(descriptor, request.witnesses);
  Emit({kJump});
  EmitDistance(entry);
  Emit(stub.code());
}

void CacheWriter::AddressIntoRcx(const Decoded& decoded, const ZydisDecodedOperandMem& operand,
                                 std::uint64_t next) {
  if (operand.base == ZYDIS_REGISTER_RIP) return Constant(kRcx, next + operand.disp.value);
  if (decoded.instruction.raw.disp.size == 64) return Constant(kRcx, operand.disp.value);
  WithOperand(kLea, kRcx, decoded, operand);
  if (operand.segment != ZYDIS_REGISTER_FS) return;
  WithData(kStore, kRax, kSavedRax);
  Emit({0xf3, kRexW, 0x0f, 0xae, 0xc0, kRexW, kLea, 0x0c, 0x01});  // rdfsbase rax; lea as above
  WithData(kLoad, kRax, kSavedRax);
}

// The address is in rcx, before and after.
std::size_t CacheWriter::SkipIfRepeated(std::uint64_t instruction) {
  constexpr std::size_t kSlots = std::tuple_size_v<decltype(CacheData::last_reads)>;
  // Every replay must skip the same reads, and the numbers of probes differ between them.
  const std::uint64_t slot =
      kCacheData + offsetof(CacheData, last_reads) + Mix(0, instruction) % kSlots * 8;
  WithData(kLoad, kRax, kEpoch);
  Emit({kRexW, kLea, 0x04, 0x01});  // lea rax, [rcx + rax]
  WithData(kLoad, kRcx, slot);
  Emit({kRexW, kLea, 0x4c, 0x01, 1});  // lea rcx, [rcx + rax + 1]
  const std::size_t skip = SkipFromHere(kJumpIfRcxIsZero);
  Emit({kRexW, 0xf7, 0xd0});  // not rax
  WithData(kStore, kRax, slot);
  WithData(kLoad, kRcx, kEpoch);
  Emit({kRexW, kLea, 0x0c, 0x01, kRexW, 0xf7, 0xd1});  // lea rcx, [rcx + rax]; not rcx
  return skip;
}

void CacheWriter::Probe(const Decoded& decoded, const ZydisDecodedOperandMem& operand,
                        std::uint64_t next, const AccessProbe& probe, std::uint64_t lane) {
  WithData(kStore, kRcx, kSavedRcx);
  std::size_t skip = 0;
  if (lane != 0 && __builtin_cpu_supports("bmi2")) {
    AddressIntoRcx(decoded, operand, next);
    Emit({0xc4, 0xe3, 0xfb, 0xf0, 0xc9, 4});  // rorx rcx, rcx, 4
    Emit({0xb1, 0});                          // mov cl, 0
    Emit({0xc4, 0xe3, 0x7b, 0xf0, 0xc9, 8});  // rorx ecx, ecx, 8: now it is PageIndex().
    Emit({0x65, 0x0f, 0xb6, 0x89});           // movzx ecx, byte gs:[rcx + disp32]
    EmitValue(static_cast<std::int32_t>(kSharedPages - lane));
    skip = SkipFromHere(kJumpIfRcxIsZero);
    WithData(kLoad, kRcx, kSavedRcx);
  }
  AddressIntoRcx(decoded, operand, next);
  WithData(kStore, kRax, kSavedRax);
  std::size_t repeated = 0;
  // With a thread pointer to add, the code would be too long to skip.
  if (probe.kind == AccessProbe::kRead && operand.segment != ZYDIS_REGISTER_FS) {
    repeated = SkipIfRepeated(next);
  }
  if (probe.atomic()) {
    WithData(kLoad, kRax, kEpoch);
    Emit({kRexW, kLea, 0x80});  // lea rax, [rax + disp32]
    EmitValue(kEpochStep);
    WithData(kStore, kRax, kEpoch);
  }
  WithData(kLoad, kRax, kTraceCursor);
  Emit({kRexW, kStore, 0x08});                     // mov [rax], rcx
  Emit({0xc7, 0x40, offsetof(TraceRecord, tag)});  // mov dword [rax + tag], imm32
  EmitValue(kFirstProbeTag + probe.number);
  Emit({kRexW, kLea, 0x40, sizeof(TraceRecord)});
  WithData(kStore, kRax, kTraceCursor);
  if (repeated != 0) SkipToHere(repeated);
  WithData(kLoad, kRax, kSavedRax);
  if (skip != 0) SkipToHere(skip);
  WithData(kLoad, kRcx, kSavedRcx);
}

void CacheWriter::AwaitedReturn(std::uint64_t address) {
  WithData(kStore, kRcx, kSavedRcx);
  WithData(kLoad, kRcx, kAwaited);
  Emit({kRexW, kLea, 0x0c, 0x0c, kJumpIfRcxIsZero, kShortJumpSize});  // lea rcx, [rsp + rcx]
  const std::size_t skip = SkipFromHere(kShortJump);
  WithData(kLoad, kRcx, kSavedRcx);
  Site(HookSite(address, Hook::kReturn), {});
  WithData(kStore, kRcx, kSavedRcx);
  SkipToHere(skip);
  WithData(kLoad, kRcx, kSavedRcx);
}

void CacheWriter::SetTarget(const Instruction& instruction, const Decoded& decoded) {
  const ZydisDecodedOperand& operand = decoded.all_operands[0];
  if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER) {
    return WithData(kStore, ZydisRegisterGetId(operand.reg.value), kTarget);
  }
  WithData(kStore, kRax, kSavedRax);
  if (operand.mem.base == ZYDIS_REGISTER_RIP) {
    Emit({kRexW, 0xa1});  // mov rax, [imm64]
    EmitValue(instruction.target);
  } else {
    if (operand.mem.segment == ZYDIS_REGISTER_FS) Emit({0x64});
    WithOperand(kLoad, kRax, decoded, operand.mem);
  }
  WithData(kStore, kRax, kTarget);
  WithData(kLoad, kRax, kSavedRax);
}

// The operand is out of reach, so a register that the instruction does not use points at it.
int CacheWriter::CopyRelative(const Instruction& instruction, const Decoded& decoded,
                              std::span<const std::byte> bytes) {
  std::vector<std::byte> changed(bytes.begin(), bytes.end());
  std::fill_n(&changed[instruction.relative_at], sizeof(std::uint32_t), std::byte{});
  const auto& modrm = decoded.instruction.raw.modrm;
  int borrowed = kRsi;
  for (const int candidate : {kRsi, kRdi, kRbp, kRbx}) {
    changed[modrm.offset] = static_cast<std::byte>(0x80 | modrm.reg << 3 | candidate);
    // A prefix may make it one of the upper eight.
    const Decoded trial = Decoded::From(changed).value_or(decoded);
    const auto operands = trial.operands();
    const ZydisRegister base =
        std::ranges::find(operands, ZYDIS_OPERAND_TYPE_MEMORY, &ZydisDecodedOperand::type)
            ->mem.base;
    borrowed = ZydisRegisterGetId(base) & 15;
    if (!trial.Uses(base, ZYDIS_OPERAND_ACTION_MASK_READ | ZYDIS_OPERAND_ACTION_MASK_WRITE)) break;
  }
  WithData(kStore, borrowed, kSavedRax);
  Constant(borrowed, instruction.target);
  Emit(changed);
  WithData(kLoad, borrowed, kSavedRax);
  return borrowed;
}

int CacheWriter::Copy(const Instruction& instruction, const Decoded& decoded,
                      std::span<const std::byte> bytes) {
  const ZydisMnemonic mnemonic = decoded.instruction.mnemonic;
  if (instruction.flow == Flow::kBranch && decoded.instruction.opcode < 0xc0) {
    Emit({0x0f, 0x80 | (decoded.instruction.opcode & 15)});
    exits_.push_back({here(), instruction.target});
    EmitValue(0);
  } else if (instruction.flow == Flow::kBranch) {  // loop and jrcxz have no long form.
    Emit(bytes.first(instruction.relative_at));
    Emit({kShortJumpSize});
    for (int i = instruction.relative_at + 1; i < instruction.length; ++i) Emit({0});
    Emit({kShortJump, kJumpSize});
    ExitTo(instruction.target);
  } else if (mnemonic == ZYDIS_MNEMONIC_CALL || mnemonic == ZYDIS_MNEMONIC_JMP) {
    if (!instruction.HasCodeTarget()) SetTarget(instruction, decoded);
    std::size_t pushed = 0;
    if (mnemonic == ZYDIS_MNEMONIC_CALL) {
      Emit({0xff, 0x35, 0, 0, 0, 0});  // push [rip + disp32]: the guest's own return address.
      pushed = code_.size();
    }
    instruction.HasCodeTarget() ? ExitTo(instruction.target) : LookUp();
    if (pushed != 0) {
      code_[pushed - sizeof(std::uint32_t)] = static_cast<std::byte>(code_.size() - pushed);
      EmitValue(instruction.end());
    }
  } else if (mnemonic == ZYDIS_MNEMONIC_RET) {
    WithData(0x8f, 0, kTarget);  // pop
    if (const std::uint64_t arguments = decoded.instruction.raw.imm[0].value.u; arguments != 0) {
      Emit({kRexW, kLea, 0xa4, 0x24});  // lea rsp, [rsp + disp32]
      EmitValue(static_cast<std::uint32_t>(arguments));
    }
    LookUp();
  } else if (instruction.relative_at == 0) {
    Emit(bytes);
  } else if (mnemonic == ZYDIS_MNEMONIC_LEA && decoded.instruction.operand_width == 64) {
    Constant(ZydisRegisterGetId(decoded.all_operands[0].reg.value), instruction.target);
  } else {
    return CopyRelative(instruction, decoded, bytes);
  }
  return kNoRegister;
}

}  // namespace samerun
