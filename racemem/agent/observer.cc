#include "enforce/runtime/observer.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "enforce/runtime/mappings.h"
#include "racemem/agent/notes.h"
#include "racemem/agent/page_traps.h"
#include "racemem/agent/x86_64/cpu.h"

namespace samerun::agent {
namespace {

std::uint32_t cache_slot;  // Of the process that made the code cache.

std::uint64_t next_sample_change;
bool skipping;

bool Probing() { return control.observing == Observing::kAccesses; }

void MapCache() {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
  if (Failed(Raw(SYS_mmap, kCacheData, sizeof(CacheData), PROT_READ | PROT_WRITE,
                 kFlags | MAP_POPULATE, -1, 0)) ||
      Failed(Raw(SYS_mmap, kCacheCode, kCacheSize, PROT_READ | PROT_EXEC, kFlags, -1, 0)) ||
      Failed(Raw(SYS_mprotect, kTraceEnd, kPageSize, PROT_NONE))) {
    Fail("there is no room for probes; raise the limit on address space with ulimit -v");
  }
  Raw(SYS_madvise, kCacheCode, kCacheSize, MADV_HUGEPAGE);  // The copy is many times as large.
  std::ranges::fill(notes::Cache().buckets, kCacheMiss);
  cache_slot = ThisLane().process_slot;
}

// In a window that is no sample, threads leave the code cache as soon as they can. Until then its
// probes find that no page is shared.
void FollowSamples() {
  const std::uint64_t answer = Ask(Request::kObserve, ObserverRequest::kSample);
  next_sample_change = answer / 2;
  const bool skip = answer % 2 == 0;
  if (std::exchange(skipping, skip) == skip) return;
  const std::uint64_t start = PageCeiling(kSharedPages);
  Raw(SYS_mmap, start, PageFloor(kSharedPages + kPageTableSize) - start, PROT_READ,
      MAP_FIXED | (skip ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), OwnFd(kWorldFd),
      start - kWorldAddress);
}

void BeforeResume() {
  notes::OnResume();
  if (state.admissions >= next_sample_change) FollowSamples();
}

// A thread never keeps an address in the code cache, since its code may be replaced meanwhile.
void EnterCache(Frame& frame, std::uint64_t target) {
  notes::Cache().target = target;
  frame.resume = kCacheEntry;
}

// A thread that came from the guest's own code goes back there if the window is no sample.
void ResumeFrom(const SiteDescriptor& site, bool from_cache, Frame& frame) {
  BeforeResume();
  if (frame.resume != site.resume || site.kind >= kFaultDetour) {
    EnterCache(frame, frame.resume);
  } else if (from_cache || !skipping) {
    EnterCache(frame, ReplacesInstruction(site.kind) ? site.address + site.length
                                                     : PastSite(site.address, site.kind));
  }
}

// Between samples, locks and allocations must still be noted, and only the code cache sees a call
// return. So a thread enters it for each such call, and leaves it by that call's `ret`.
void OnProbeSite(Frame& frame) {
  const SiteDescriptor& site = *frame.site;
  frame.pc = site.address;
  frame.resume = site.resume;
  notes::OnHook(frame);
  if (!InCache(site.resume)) {
    EnterCache(frame, PastSite(site.address, SiteKind::kProbe));
  } else if (skipping && site.tag == Word(Hook::kReturn) && notes::Cache().awaited == 0) {
    frame.resume = kReturnInstruction;
  }
}

// For a thread that entered the agent before the snapshot from which this replay starts.
void Join(Frame& frame, const SiteDescriptor& site) {
  // A note needs the cache.
  const bool new_cache = cache_slot != ThisLane().process_slot;
  if (new_cache) MapCache();
  notes::Write(NoteKind::kResume, Self().last_operation == Operation::kCondWait);
  if (new_cache) {
    Ask(Request::kObserve, ObserverRequest::kNewCache);
    for (const SharedMapping& shared : AllSharedMappings()) {
      notes::Append(NoteKind::kMap, 0,
                    {shared.start, shared.end - shared.start, shared.object, shared.offset});
    }
  }
  ResumeFrom(site, false, frame);
}

}  // namespace

void ObserveSite(Frame& frame, void (*serve)(Frame&)) {
  if (!Probing()) {
    const SiteDescriptor site = *frame.site;
    serve(frame);
    if (Probing()) Join(frame, site);
    return;
  }
  const SiteDescriptor& site = *frame.site;
  if (site.kind == SiteKind::kProbe) return OnProbeSite(frame);
  if (site.kind == kFaultDetour) {
    // The sites of an instruction that faults have fired already. A breakpoint is reported after.
    const bool after = ThisLane().fault.info.si_signo == SIGTRAP;
    ThisLane().detour.resume = after ? site.address : PastSite(site.address, SiteKind::kProbe);
  }
  const std::uint64_t stack_pointer = frame.stack_pointer();
  serve(frame);
  if (frame.stack_pointer() != stack_pointer) notes::OnSignalHandler();
  ResumeFrom(site, InCache(Word(&site)), frame);
}

long ObserveSyscall(const Call& call, long (*serve)(const Call&)) {
  if (control.observing == Observing::kLater) return serve(call);
  (Probing() ? notes::BeforeSyscall : page_traps::BeforeSyscall)(call);
  const long result = serve(call);
  (Probing() ? notes::AfterSyscall : page_traps::AfterSyscall)(call, result);
  return result;
}

void ObserveStart(Frame& frame) {
  if (!Probing()) return;
  const Lane& lane = ThisLane();
  const bool after_exec = cache_slot == 0;
  // Probes find their table by the lane's address, so a forked child needs new ones.
  const bool new_cache = cache_slot != lane.process_slot && !lane.borrowed;
  if (new_cache) MapCache();
  if (after_exec) {
    notes::Write(NoteKind::kExec, frame.stack_pointer());
  } else if (const Thread* parent = ThisProcess().vfork_parent.front()) {
    notes::Write(NoteKind::kFork, parent->id, Self().id, lane.borrowed);
  }
  notes::OnResume();
  if (new_cache) Ask(Request::kObserve, ObserverRequest::kNewCache);
  BeforeResume();
  EnterCache(frame, frame.pc);
}

void ObserveSwitch() {
  if (control.observing == Observing::kPages) page_traps::OnSwitch();
}

bool ObserveFault(const siginfo_t& info, std::uint64_t error_code) {
  return info.si_signo == SIGSEGV && !IsInstructionFetch(error_code) &&
         page_traps::OnTrap(Word(info.si_addr));
}

}  // namespace samerun::agent
