// Instructions whose results come from outside the program.
#include <cpuid.h>

#include "enforce/runtime/agent.h"
#include "enforce/runtime/clock.h"
#include "enforce/runtime/journal.h"
#include "enforce/x86_64/features.h"

namespace samerun::agent {
namespace {

constexpr std::uint64_t kCarryFlag = 1;
constexpr std::uint64_t kArithmeticFlags = 0x8d5;

std::int64_t LiveCycles() {
  if (Replaying()) return 0;
  const bool trapped = ThisLane().cycles_trapped;
  if (trapped) AllowCycleCounter();
  const auto cycles = static_cast<std::int64_t>(__builtin_ia32_rdtsc());
  if (trapped) TrapCycleCounter();
  return cycles;
}

// What the kernel keeps in TSC_AUX: the CPU's number, and its node's above that.
std::uint32_t ProcessorId() {
  return journal::Input(Tag::kInstruction, [] {
    constexpr std::uint32_t kPerCpuSegment = 0x7b;
    std::uint32_t limit = 0;
    asm volatile("lsl %1, %0" : "+r"(limit) : "r"(kPerCpuSegment) : "cc");
    return limit;
  });
}

void Assign(Frame& frame, std::uint64_t value) {
  std::uint64_t& target = frame.registers[frame.site->reg % 16];
  const int width = frame.site->width;
  target = width == 8   ? value
           : width == 4 ? static_cast<std::uint32_t>(value)
                        : (target & ~0xffffUL) | (value & 0xffff);
}

void Identify(Frame& frame) {
  const auto leaf = static_cast<std::uint32_t>(frame.registers[kRax]);
  const auto subleaf = static_cast<std::uint32_t>(frame.registers[kRcx]);
  CpuidResult result{};
  if (!Replaying()) {
    __cpuid_count(leaf, subleaf, result[0], result[1], result[2], result[3]);
    HideFeatures(leaf, subleaf, setup.portable, result);
  }
  journal::Begin(Tag::kInstruction);
  journal::Object(result);
  journal::End();
  frame.registers[kRax] = result[0];
  frame.registers[kRbx] = result[1];
  frame.registers[kRcx] = result[2];
  frame.registers[kRdx] = result[3];
}

}  // namespace

void EmulateInstruction(Frame& frame) {
  const SiteKind kind = frame.site->kind;
  if (kind == SiteKind::kCpuid) {
    Identify(frame);
  } else if (kind == SiteKind::kRdpid) {
    Assign(frame, ProcessorId());
  } else if (kind == SiteKind::kRdrand) {
    Assign(frame, journal::Input(Tag::kInstruction, [] {
             std::int64_t value = 0;
             while (Raw(SYS_getrandom, &value, sizeof value, 0) == -EINTR) {
             }
             return value;
           }));
    frame.flags = (frame.flags & ~kArithmeticFlags) | kCarryFlag;
  } else {
    const std::uint64_t cycles = JournalClock(kCycleStream, LiveCycles());
    frame.registers[kRax] = static_cast<std::uint32_t>(cycles);
    frame.registers[kRdx] = cycles >> 32;
    if (kind == SiteKind::kRdtscp) frame.registers[kRcx] = ProcessorId();
  }
}

}  // namespace samerun::agent
