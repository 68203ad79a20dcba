// Writes the machine code of the code cache. As with trampolines, none of it changes a flag, or
// puts anything on the guest's stack that the original code would not.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "enforce/patch/site_request.h"
#include "enforce/patch/x86_64/instruction.h"
#include "racemem/x86_64/access.h"

namespace samerun {

class CacheWriter {
 public:
  static constexpr int kNoRegister = -1;
  // A jump whose distance, at `field`, is yet to be filled in.
  struct Exit {
    std::uint64_t field, target;
  };

  explicit CacheWriter(std::uint64_t origin) : origin_(origin) {}

  std::uint64_t here() const { return origin_ + code_.size(); }
  std::span<const std::byte> code() const { return code_; }
  std::span<const Exit> exits() const { return exits_; }

  void Trap();
  void ExitTo(std::uint64_t target);
  // Goes on at CacheData::target, by way of its bucket.
  void LookUp();
  // One link of a bucket's chain: runs off its end if the target is `key`, or else goes to `next`.
  void Check(std::uint64_t key, std::uint64_t next);

  // Enters the agent as the site's trampoline would.
  void Site(const SiteRequest& request, std::span<const std::byte> bytes);
  // Appends the operand's address to the trace. If `lane` is not zero, then only if its page is
  // shared; it is what GS points at. A read is not appended again within an epoch. At the
  // first store to the trace, rax is the cursor and rcx the address.
  void Probe(const Decoded& decoded, const ZydisDecodedOperandMem& operand, std::uint64_t next,
             const AccessProbe& probe, std::uint64_t lane);
  // Fires Hook::kReturn if the stack pointer is the awaited one.
  void AwaitedReturn(std::uint64_t address);
  // Code with the instruction's effect. Returns the register that it has borrowed while it may
  // fault, whose own value is in CacheData::saved[0].
  int Copy(const Instruction& instruction, const Decoded& decoded,
           std::span<const std::byte> bytes);

 private:
  void Emit(std::initializer_list<int> bytes);
  void Emit(std::span<const std::byte> bytes);
  template <typename T>
  void EmitValue(T value);
  void EmitDistance(std::uint64_t target);
  void WithData(int opcode, int reg, std::uint64_t address);
  void WithOperand(int opcode, int reg, const Decoded& decoded,
                   const ZydisDecodedOperandMem& memory);
  void Constant(int reg, std::uint64_t value);
  void AddressIntoRcx(const Decoded& decoded, const ZydisDecodedOperandMem& operand,
                      std::uint64_t next);
  std::size_t SkipIfRepeated(std::uint64_t instruction);
  std::size_t SkipFromHere(int opcode);
  void SkipToHere(std::size_t from);
  void SetTarget(const Instruction& instruction, const Decoded& decoded);
  int CopyRelative(const Instruction& instruction, const Decoded& decoded,
                   std::span<const std::byte> bytes);

  std::uint64_t origin_;
  std::vector<std::byte> code_;
  std::vector<Exit> exits_;
};

}  // namespace samerun
