#include "racemem/library.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "enforce/patch/elf_image.h"
#include "enforce/patch/frame_table.h"
#include "enforce/patch/x86_64/code_map.h"

namespace samerun {
namespace {

// Names come without their leading underscores. The patcher knows the other pthread functions.
std::optional<Hook> HookNamed(std::string_view name) {
  using enum Hook;
  static const std::unordered_map<std::string_view, Hook> kHooks{
      {"malloc", kMalloc},
      {"valloc", kMalloc},
      {"mallocx", kMalloc},
      {"Znwm", kMalloc},
      {"Znam", kMalloc},
      {"calloc", kCalloc},
      {"realloc", kRealloc},
      {"rallocx", kRealloc},
      {"memalign", kMemalign},
      {"free", kFree},
      {"dallocx", kFree},
      {"sdallocx", kFree},
      {"ZdlPv", kFree},
      {"ZdlPvm", kFree},
      {"ZdaPv", kFree},
      {"ZdaPvm", kFree},
      {"aligned_alloc", kMemalign},
      {"posix_memalign", kPosixMemalign},
      {"malloc_usable_size", kOpaque},
      {"pthread_once", kOnce},
      {"pthread_rwlock_tryrdlock", kTryReadLock},
      {"read", kRead},
      {"pread64", kRead},
      {"recv", kRead},
      {"recvfrom", kRead},
      {"write", kWrite},
      {"pwrite64", kWrite},
      {"send", kWrite},
      {"sendto", kWrite},
      {"memcpy", kMemcpy},
      {"memmove", kMemcpy},
      {"mempcpy", kMemcpy},
      {"memset", kMemset},
      {"memcmp", kMemcmp},
      {"memcmpeq", kMemcmp},
      {"memchr", kMemchr},
      {"strlen", kStrlen},
      {"strrchr", kStrlen},
      {"strdup", kStrlen},
      {"puts", kStrlen},
      {"fputs", kStrlen},
      {"strnlen", kStrnlen},
      {"strchr", kStrchr},
      {"strchrnul", kStrchr},
      {"strcpy", kStrcpy},
      {"stpcpy", kStrcpy},
      {"strcpy_chk", kStrcpy},
      {"strncpy", kStrncpy},
      {"stpncpy", kStrncpy},
      {"strcat", kStrcat},
      {"strcmp", kStrcmp},
      {"strncmp", kStrncmp}};
  while (name.starts_with('_')) name.remove_prefix(1);
  const auto found = kHooks.find(name);
  return found != kHooks.end() ? std::optional(found->second) : std::nullopt;
}

Hook HookFor(Operation operation) {
  switch (operation) {
    case Operation::kMutexTryLock:
      return Hook::kTryLock;
    case Operation::kMutexLock:
    case Operation::kWriteLock:
    case Operation::kSpinLock:
      return Hook::kLock;
    case Operation::kReadLock:
      return Hook::kReadLock;
    case Operation::kMutexUnlock:
    case Operation::kRwUnlock:
    case Operation::kSpinUnlock:
      return Hook::kUnlock;
    case Operation::kCondWait:
      return Hook::kCondWait;
    case Operation::kSemWait:
      return Hook::kSemWait;
    case Operation::kSemPost:
      return Hook::kSemPost;
    case Operation::kBarrierWait:
      return Hook::kBarrier;
    case Operation::kJoin:
      return Hook::kJoin;
    default:
      return Hook::kOpaque;
  }
}

bool IsAllocator(Hook hook) { return hook >= Hook::kOpaque && hook <= Hook::kFree; }

bool IsRuntime(std::string_view soname) {
  return soname.starts_with("libc.so") || soname.starts_with("libpthread.so") ||
         soname.starts_with("ld-linux") || soname.starts_with("librt.so");
}

}  // namespace

Library::Library(const Module& module)
    : is_runtime_(IsRuntime(module.elf().DynamicString(DT_SONAME))) {
  for (const FoundSite& site : module.Sites()) {
    if (site.kind == SiteKind::kSyncCall) {
      hooks_[site.offset] = HookFor(static_cast<Operation>(site.tag));
    }
  }
  const bool has_libc = !hooks_.empty();
  for (const FunctionSymbol& symbol : module.elf().Functions()) {
    const std::optional<Hook> hook = HookNamed(symbol.name);
    if (hook && (has_libc || IsAllocator(*hook))) hooks_[symbol.start] = *hook;
  }
  if (!has_libc) return;
  // The variants of a string function have no symbols, but its resolver refers to each.
  for (const FunctionSymbol& resolver : module.elf().Functions(STT_GNU_IFUNC)) {
    const std::optional<Hook> hook = HookNamed(resolver.name);
    if (!hook && is_runtime_) continue;
    for (const Instruction& instruction : module.code().ListingAt(resolver.start)->instructions) {
      if (instruction.relative_at == 0 || instruction.HasCodeTarget()) continue;
      const auto variant = module.frames().AtOrBefore(instruction.target);
      if (!variant || instruction.target >= variant->end) continue;
      string_functions_[variant->end] = variant->start;
      if (hook) hooks_[instruction.target] = *hook;
    }
  }
}

std::optional<Hook> Library::HookAt(std::uint64_t offset) const {
  const auto found = hooks_.find(offset);
  return found != hooks_.end() ? std::optional(found->second) : std::nullopt;
}

bool Library::IsProbed(std::uint64_t offset) const {
  const auto function = string_functions_.upper_bound(offset);
  return !is_runtime_ && (function == string_functions_.end() || function->second > offset);
}

}  // namespace samerun
