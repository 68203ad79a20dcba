// Writes the machine code of trampolines. None of it changes a flag or uses the guest's stack.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "enforce/patch/site_request.h"
#include "enforce/patch/x86_64/instruction.h"

namespace samerun {

// Whether a 32-bit distance covers the way, with room to spare for a trampoline's own length.
bool WithinReach(std::uint64_t from, std::uint64_t to);
bool WithinShortReach(std::uint64_t from, std::uint64_t to);

class Assembler {
 public:
  // The most that a Relocate with its links, or a Stub, takes.
  static constexpr std::uint64_t kMaxRelocatedSize = 128;
  static std::uint64_t MaxStubSize(const SiteRequest& request);

  explicit Assembler(std::uint64_t origin) : origin_(origin) { code_.reserve(kMaxRelocatedSize); }

  std::uint64_t here() const { return origin_ + code_.size(); }
  std::span<const std::byte> code() const { return code_; }

  void Trap();
  void ShortJump(std::uint64_t target);
  void Jump(std::uint64_t target);
  // A jump to anywhere, in enough room to be rewritten as any other. Returns its address.
  std::uint64_t Link(std::uint64_t target);

  // Code with the effect of `instruction`, whose bytes these are. It runs off its end where the
  // instruction would go on to the next. Returns the link to a jump's target, or zero.
  std::uint64_t Relocate(const Instruction& instruction, std::span<const std::byte> bytes);

  // Code that enters the agent if the site fires, and goes to `descriptor.resume` if not. Returns
  // its entry.
  std::uint64_t Stub(const SiteDescriptor& descriptor, std::span<const Witness> witnesses);

 private:
  void Emit(std::initializer_list<int> bytes);
  void Emit(std::span<const std::byte> bytes);
  template <typename T>
  void EmitValue(const T& value);
  void Save(int reg, int lane_offset);
  void Load(int reg, int lane_offset);
  void JumpThroughLane(int lane_offset);
  void Copy(const Instruction& instruction, std::span<const std::byte> bytes, std::size_t from);
  std::uint64_t Branch(const Instruction& instruction, std::span<const std::byte> bytes);
  void LoadCallTarget(const Instruction& instruction, std::span<const std::byte> bytes);
  void PushReturnAddress(std::uint64_t address);
  void LoadWitness(const Witness& witness);
  void JumpUnlessRcxIsZero(std::uint64_t target);

  std::uint64_t origin_;
  std::vector<std::byte> code_;
};

}  // namespace samerun
