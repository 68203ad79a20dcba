#include "enforce/patch/x86_64/instruction.h"

#include <Zydis/Decoder.h>
#include <capstone/capstone.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <stdexcept>

namespace samerun {
namespace {

ZydisDecoder MakeDecoder() {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
  return decoder;
}

bool IsRipRelative(const ZydisDecodedInstruction& decoded) {
  return decoded.raw.disp.size == 32 && decoded.raw.modrm.mod == 0 && decoded.raw.modrm.rm == 5;
}

Flow FlowOf(const ZydisDecodedInstruction& decoded) {
  const bool relative = decoded.raw.imm[0].is_relative != 0;
  switch (decoded.mnemonic) {
    case ZYDIS_MNEMONIC_JMP:
      if (relative) return Flow::kJump;
      return IsRipRelative(decoded) ? Flow::kLeave : Flow::kIndirectJump;
    case ZYDIS_MNEMONIC_CALL:
      return relative ? Flow::kCall : Flow::kIndirectCall;
    case ZYDIS_MNEMONIC_RET:
      return Flow::kLeave;
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_INT:
      return Flow::kSyscall;
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
      return Flow::kFault;
    default:
      return relative ? Flow::kBranch : Flow::kNext;
  }
}

Role RoleOf(const ZydisDecodedInstruction& decoded) {
  if (decoded.mnemonic == ZYDIS_MNEMONIC_NOP || decoded.mnemonic == ZYDIS_MNEMONIC_INT3) {
    return Role::kPadding;
  }
  if (decoded.opcode_map != ZYDIS_OPCODE_MAP_DEFAULT) return Role::kOther;
  const auto& modrm = decoded.raw.modrm;
  const bool from_rsp = modrm.mod == 3 && modrm.reg == 5 && modrm.rm == 4 && decoded.raw.rex.B == 0;
  if (decoded.mnemonic == ZYDIS_MNEMONIC_PUSH ||
      (decoded.mnemonic == ZYDIS_MNEMONIC_SUB && decoded.raw.imm[0].size != 0 && from_rsp)) {
    return Role::kGrowsFrame;
  }
  // Port I/O, far returns, interrupt control, enter and xlat; then zero fill.
  constexpr auto kUnused =
      std::to_array<std::uint8_t>({0x6c, 0x6d, 0x6e, 0x6f, 0xc8, 0xca, 0xcb, 0xcf, 0xd7, 0xe4,
                                   0xe5, 0xe6, 0xe7, 0xec, 0xed, 0xee, 0xef, 0xf1, 0xfa, 0xfb});
  const bool zeros = decoded.opcode == 0 && (modrm.mod | modrm.reg | modrm.rm) == 0;
  return zeros || std::ranges::binary_search(kUnused, decoded.opcode) ? Role::kNotCode
                                                                      : Role::kOther;
}

// All that is known of an instruction from its head: the bytes before any displacement or
// immediate. It fits in 32 bits.
struct Shape {
  std::uint8_t length : 4;  // 0 if there is no instruction.
  std::uint8_t prefixes : 4;
  std::uint8_t relative_at : 4;
  std::uint8_t relative_size : 4;
  Flow flow : 4;
  Role role : 4;
  std::uint8_t head_size;  // 0 if later bytes matter too.
};

Shape DecodeShape(std::span<const std::byte> bytes) {
  static const ZydisDecoder kDecoder = MakeDecoder();
  ZydisDecodedInstruction decoded;
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&kDecoder, nullptr, bytes.data(), bytes.size(),
                                                  &decoded))) {
    return {};
  }
  const auto& displacement = decoded.raw.disp;
  const auto& immediate = decoded.raw.imm[0];
  Shape shape{decoded.length, decoded.raw.prefix_count, 0, 0, FlowOf(decoded), RoleOf(decoded), 0};
  if (immediate.is_relative != 0) {
    shape.relative_at = immediate.offset;
    shape.relative_size = immediate.size / 8;
  } else if (IsRipRelative(decoded)) {
    shape.relative_at = displacement.offset;
    shape.relative_size = displacement.size / 8;
  }
  // 3DNow! has its opcode last.
  if (decoded.encoding == ZYDIS_INSTRUCTION_ENCODING_3DNOW) return shape;
  shape.head_size = displacement.size != 0 ? displacement.offset
                    : immediate.size != 0  ? immediate.offset
                                           : decoded.length;
  return shape;
}

// Code repeats a few thousand heads, and looking one up is several times faster than decoding it.
// No head begins with another, so the first that fits is the right one.
Shape ShapeOf(std::span<const std::byte> bytes) {
  struct alignas(8) Known {
    std::uint32_t head;
    Shape shape;
  };
  constexpr int kIndexBits = 13;
  static std::array<std::atomic<Known>, 1 << kIndexBits> known_shapes;
  static_assert(std::atomic<Known>::is_always_lock_free);

  if (bytes.size() < kMaxInstructionSize) return DecodeShape(bytes);  // It may be cut short.
  std::uint32_t start = 0;
  std::memcpy(&start, bytes.data(), sizeof start);
  const auto head_of = [start](std::size_t size) { return start & (~0U >> (32 - 8 * size)); };
  const auto place_of = [&](std::size_t size) -> std::atomic<Known>& {
    constexpr std::uint32_t kGoldenRatio = 0x9e3779b1;
    return known_shapes[(head_of(size) * kGoldenRatio >> (32 - kIndexBits)) ^ size];
  };
  for (std::size_t size = 1; size <= sizeof start; ++size) {
    const Known known = place_of(size).load(std::memory_order_relaxed);
    if (known.head == head_of(size) && known.shape.head_size == size) return known.shape;
  }
  const Shape shape = DecodeShape(bytes);
  if (const std::size_t size = shape.head_size; size != 0 && size <= sizeof start) {
    place_of(size).store({head_of(size), shape}, std::memory_order_relaxed);
  }
  return shape;
}

std::int64_t SignedNumber(std::span<const std::byte> bytes) {
  std::int64_t number = std::to_integer<std::int8_t>(bytes.back());
  for (std::size_t i = bytes.size() - 1; i-- > 0;) {
    number = number * 256 + std::to_integer<int>(bytes[i]);
  }
  return number;
}

class Disassembler {
 public:
  Disassembler() {
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle_) != CS_ERR_OK) {
      throw std::runtime_error("Capstone was built without x86-64");
    }
    cs_option(handle_, CS_OPT_DETAIL, CS_OPT_ON);
    instruction_ = cs_malloc(handle_);
  }
  Disassembler(const Disassembler&) = delete;
  Disassembler& operator=(const Disassembler&) = delete;
  ~Disassembler() {
    cs_free(instruction_, 1);
    cs_close(&handle_);
  }

  // Valid until the next call. Null if Capstone does not know the instruction.
  const cs_insn* First(std::span<const std::byte> bytes) {
    const auto* code = reinterpret_cast<const std::uint8_t*>(bytes.data());
    std::size_t size = bytes.size();
    std::uint64_t address = 0;
    return cs_disasm_iter(handle_, &code, &size, &address, instruction_) ? instruction_ : nullptr;
  }

 private:
  csh handle_ = 0;
  cs_insn* instruction_ = nullptr;
};

}  // namespace

std::optional<Instruction> Decode(std::span<const std::byte> bytes, std::uint64_t address) {
  const Shape shape = ShapeOf(bytes);
  if (shape.length == 0) return std::nullopt;
  Instruction instruction{.address = address,
                          .length = shape.length,
                          .prefixes = shape.prefixes,
                          .relative_at = shape.relative_at,
                          .flow = shape.flow,
                          .role = shape.role};
  if (shape.relative_at != 0) {
    instruction.target =
        instruction.end() + SignedNumber(bytes.subspan(shape.relative_at, shape.relative_size));
  }
  return instruction;
}

std::optional<Effect> Recognize(std::span<const std::byte> bytes) {
  thread_local Disassembler disassembler;
  const cs_insn* instruction = disassembler.First(bytes);
  if (instruction == nullptr) return std::nullopt;
  switch (instruction->id) {
    case X86_INS_SYSCALL:
      return Effect{SiteKind::kSyscall};
    case X86_INS_PAUSE:
      return Effect{SiteKind::kPause};
    case X86_INS_RDTSC:
      return Effect{SiteKind::kRdtsc};
    case X86_INS_RDTSCP:
      return Effect{SiteKind::kRdtscp};
    case X86_INS_CPUID:
      return Effect{SiteKind::kCpuid};
    case X86_INS_RDRAND:
    case X86_INS_RDSEED: {
      const cs_x86& detail = instruction->detail->x86;
      const auto reg = static_cast<std::uint8_t>((detail.rex & 1) << 3 | (detail.modrm & 7));
      // Capstone 4 predates rdpid, which is rdseed with a repeat prefix.
      if (bytes.front() == std::byte{0xf3}) return Effect{SiteKind::kRdpid, reg, 8};
      return Effect{SiteKind::kRdrand, reg, detail.operands[0].size};
    }
    default:
      return std::nullopt;
  }
}

}  // namespace samerun
