// What a search needs to know about a thread's registers.
#pragma once

#include <bit>
#include <cstdint>

#include "enforce/shared/layout.h"
#include "enforce/x86_64/frame.h"
#include "schedstore/format/hash.h"

namespace samerun {

// How a kAccess site's instruction computes its address. It is the site's `tag`, and the
// displacement is its first `detail`.
struct AddressForm {
  static constexpr std::uint8_t kNoRegister = 16;
  enum Use : std::uint8_t { kUnknown, kRead, kWrite } use;
  std::uint8_t base;
  std::uint8_t index;
  std::uint8_t scale;
};

// What a syscall that is a point is taken to write: a word that never changes.
inline constexpr std::uint64_t kKernelLocation = kGate;

// 0 if it is not known.
inline std::uint64_t AccessedAddress(const Frame& frame) {
  const auto form = std::bit_cast<AddressForm>(frame.site->tag);
  const auto value = [&frame](std::uint8_t number) {
    return number < AddressForm::kNoRegister ? frame.registers[number] : 0;
  };
  return form.use != AddressForm::kUnknown
             ? frame.site->detail[0] + value(form.base) + value(form.index) * form.scale
             : 0;
}

inline bool OnlyReads(const Frame& frame) {
  return std::bit_cast<AddressForm>(frame.site->tag).use == AddressForm::kRead;
}

// Of the general registers that the thread may still read. At a call, the rest are junk.
inline std::uint64_t DigestOfLiveRegisters(const Frame& frame) {
  constexpr std::uint64_t kArithmeticFlags = 0x8c5;
  std::uint64_t digest = frame.pc;
  if (frame.site->kind == SiteKind::kSyncCall) {
    for (const Register kept : {kRbx, kRsp, kRbp, kR12, kR13, kR14, kR15, kRdi}) {
      digest = Mix(digest, frame.registers[kept]);
    }
    return digest;
  }
  for (const std::uint64_t value : frame.registers) digest = Mix(digest, value);
  return Mix(digest, frame.flags & kArithmeticFlags);
}

}  // namespace samerun
