#include "enforce/x86_64/callers.h"

#include <bit>

#include "enforce/lanes/frame_rule.h"
#include "enforce/runtime/agent.h"
#include "enforce/runtime/code_map.h"

namespace samerun::agent {
namespace {

constexpr int kCallers = 4;
constexpr std::uint32_t kProbes = 8;

struct KnownRule {
  std::uint64_t key;  // 0 in a free slot.
  FrameRule rule;
};
std::array<KnownRule, 1 << 16> rules;

// Each answer costs a ptrace stop, and is kept until another needs its place.
FrameRule RuleAt(std::uint64_t address, std::uint64_t key) {
  KnownRule* known = nullptr;
  for (std::uint32_t i = 0; i < kProbes && (known == nullptr || known->key != 0); ++i) {
    known = &rules[((key >> 1) + i) % rules.size()];
    if (known->key == key) return known->rule;
  }
  *known = {key, std::bit_cast<FrameRule>(Ask(Request::kFrameRule, address))};
  return known->rule;
}

}  // namespace

std::uint64_t DigestOfCallers(const Frame& frame, const SiteDescriptor& site) {
  std::uint64_t address = site.address;
  std::uint64_t stack_pointer = frame.registers[kRsp];
  std::uint64_t frame_pointer = frame.registers[kRbp];
  std::uint64_t digest = 0;
  for (int depth = 0;; ++depth) {
    const Site place = SiteAt(address);
    if (place.module == ModuleId{}) break;
    const std::uint64_t key = KeyOf({place, Operation::kEnd}) | 1;
    digest = Mix(digest, key);
    if (depth == kCallers) break;
    const FrameRule rule = RuleAt(address, key);
    const std::uint64_t end =
        rule.size + (rule.base == FrameRule::kFramePointer ? frame_pointer : stack_pointer);
    if (rule.base == FrameRule::kUnknown ||
        !GuestPtr<std::uint64_t>(end - sizeof address).Load(address) ||
        (rule.saved_frame_pointer != 0 &&
         !GuestPtr<std::uint64_t>(end - rule.saved_frame_pointer).Load(frame_pointer))) {
      break;
    }
    stack_pointer = end;
    --address;  // Into the call, since the function may end with it.
  }
  return digest;
}

}  // namespace samerun::agent
