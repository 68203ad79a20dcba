#include "supervisor/stacks/frame_rules.h"

#include <dwarf.h>

#include <array>
#include <cstdlib>

#include "supervisor/stacks/debug_file.h"

namespace samerun {
namespace {

// As DWARF numbers them.
constexpr int kRbp = 6;
constexpr int kRsp = 7;
constexpr int kReturnAddress = 16;

// How far below the frame's end the register was saved; 0 if it is anywhere else.
std::uint64_t SavedBelow(Dwarf_Frame* frame, int number) {
  std::array<Dwarf_Op, 3> room{};
  Dwarf_Op* steps = nullptr;
  std::size_t count = 0;
  const bool on_stack = dwarf_frame_register(frame, number, room.data(), &steps, &count) == 0 &&
                        count == 2 && steps[0].atom == DW_OP_call_frame_cfa &&
                        steps[1].atom == DW_OP_plus_uconst;
  return on_stack ? -steps[1].number : 0;
}

}  // namespace

FrameRules::FrameRules(std::shared_ptr<const Module> module)
    : module_(std::move(module)),
      elf_(OpenElf(module_->bytes()), elf_end),
      tables_(dwarf_getcfi_elf(elf_.get()), dwarf_cfi_end) {}

FrameRule FrameRules::At(std::uint64_t offset) const {
  Dwarf_Frame* found = nullptr;
  if (dwarf_cfi_addrframe(tables_.get(), offset, &found) != 0) return {};
  const std::unique_ptr<Dwarf_Frame, decltype(&std::free)> frame(found, std::free);
  Dwarf_Op* end = nullptr;
  std::size_t count = 0;
  const std::uint64_t saved = SavedBelow(found, kRbp);
  if (dwarf_frame_cfa(found, &end, &count) != 0 || count != 1 || end->atom != DW_OP_bregx ||
      (end->number != kRsp && end->number != kRbp) || end->number2 > UINT32_MAX ||
      saved > UINT16_MAX || SavedBelow(found, kReturnAddress) != sizeof(std::uint64_t)) {
    return {};
  }
  return {end->number == kRsp ? FrameRule::kStackPointer : FrameRule::kFramePointer,
          static_cast<std::uint16_t>(saved), static_cast<std::uint32_t>(end->number2)};
}

}  // namespace samerun
