// Which memory an instruction touches, and how. Zydis decodes it: Capstone mistakes many stores.
#pragma once

#include <Zydis/DecoderTypes.h>

#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "racemem/probes.h"

namespace samerun {

struct Decoded {
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> all_operands;

  static std::optional<Decoded> From(std::span<const std::byte> bytes);

  std::span<const ZydisDecodedOperand> operands() const {
    return std::span(all_operands).first(instruction.operand_count);
  }
  bool repeats() const;
  // Whether an operand is this 64-bit register or part of it, and the instruction does any of
  // `actions` to it.
  bool Uses(ZydisRegister reg, ZydisOperandActions actions) const;
  // Whether the operand is data that gets a probe. What push, pop, call and return do to the stack
  // is not; nor are gathers and masked vectors, whose extent the instruction does not tell.
  bool IsProbed(const ZydisDecodedOperand& operand) const;
  // `following` is the code after the instruction.
  AccessProbe::Kind KindOf(const ZydisDecodedOperand& operand,
                           std::span<const std::byte> following) const;
};

}  // namespace samerun
