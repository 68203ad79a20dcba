#include "enforce/patch/sync_functions.h"

#include <algorithm>
#include <string_view>

#include "enforce/patch/sync_tag.h"

namespace samerun {
namespace {

struct SyncFunction {
  std::string_view name;
  Operation operation;
  std::uint32_t flags = 0;
};

constexpr auto kSyncFunctions = std::to_array<SyncFunction>({
    {"pthread_barrier_wait", Operation::kBarrierWait},
    {"pthread_clockjoin_np", Operation::kJoin, kMayGiveUp},
    {"pthread_cond_broadcast", Operation::kCondBroadcast},
    {"pthread_cond_clockwait", Operation::kCondWait},
    {"pthread_cond_signal", Operation::kCondSignal},
    {"pthread_cond_timedwait", Operation::kCondWait},
    {"pthread_cond_wait", Operation::kCondWait},
    {"pthread_create", Operation::kCreate},
    {"pthread_join", Operation::kJoin},
    {"pthread_mutex_clocklock", Operation::kMutexLock, kMayGiveUp},
    {"pthread_mutex_lock", Operation::kMutexLock},
    {"pthread_mutex_timedlock", Operation::kMutexLock, kMayGiveUp},
    {"pthread_mutex_trylock", Operation::kMutexTryLock, kMayGiveUp},
    {"pthread_mutex_unlock", Operation::kMutexUnlock},
    {"pthread_rwlock_clockrdlock", Operation::kReadLock, kMayGiveUp},
    {"pthread_rwlock_clockwrlock", Operation::kWriteLock, kMayGiveUp},
    {"pthread_rwlock_rdlock", Operation::kReadLock},
    {"pthread_rwlock_timedrdlock", Operation::kReadLock, kMayGiveUp},
    {"pthread_rwlock_timedwrlock", Operation::kWriteLock, kMayGiveUp},
    {"pthread_rwlock_tryrdlock", Operation::kMutexTryLock, kMayGiveUp},
    {"pthread_rwlock_trywrlock", Operation::kMutexTryLock, kMayGiveUp},
    {"pthread_rwlock_unlock", Operation::kRwUnlock},
    {"pthread_rwlock_wrlock", Operation::kWriteLock},
    {"pthread_spin_lock", Operation::kSpinLock},
    {"pthread_spin_trylock", Operation::kMutexTryLock, kMayGiveUp},
    {"pthread_spin_unlock", Operation::kSpinUnlock},
    {"pthread_timedjoin_np", Operation::kJoin, kMayGiveUp},
    {"pthread_tryjoin_np", Operation::kJoin, kMayGiveUp},
    {"sem_clockwait", Operation::kSemWait},
    {"sem_post", Operation::kSemPost},
    {"sem_timedwait", Operation::kSemWait},
    {"sem_trywait", Operation::kSemWait},
    {"sem_wait", Operation::kSemWait},
});
static_assert(std::ranges::is_sorted(kSyncFunctions, {}, &SyncFunction::name));

}  // namespace

std::vector<FoundSite> FindSyncFunctions(const ElfImage& elf) {
  const std::string_view soname = elf.DynamicString(DT_SONAME);
  bool has_libc = soname.starts_with("libc.so") || soname.starts_with("libpthread.so");
  if (!has_libc && !elf.DynamicString(DT_NEEDED).empty()) return {};
  std::vector<FoundSite> sites;
  for (const FunctionSymbol& symbol : elf.Functions()) {
    has_libc = has_libc || symbol.name == "__libc_start_main";
    // A static executable may keep only a function's internal name.
    std::string_view name = symbol.name;
    while (name.starts_with('_')) name.remove_prefix(1);
    if (!name.starts_with("pthread_") && !name.starts_with("sem_")) continue;
    const auto* known = std::ranges::lower_bound(kSyncFunctions, name, {}, &SyncFunction::name);
    if (known == kSyncFunctions.end() || known->name != name) continue;
    // glibc's old condition variables are wrappers of the new ones.
    if (symbol.old_version && name.starts_with("pthread_cond_")) continue;
    if (!elf.BytesFrom(symbol.start).empty() &&
        std::ranges::find(sites, symbol.start, &FoundSite::offset) == sites.end()) {
      sites.push_back({symbol.start, SiteKind::kSyncCall,
                       static_cast<std::uint32_t>(known->operation) | known->flags});
    }
  }
  if (!has_libc) sites.clear();
  return sites;
}

}  // namespace samerun
