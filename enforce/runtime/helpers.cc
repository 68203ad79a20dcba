#include "enforce/runtime/helpers.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>

#include <climits>
#include <utility>

#include "enforce/runtime/kernel.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/sender.h"

namespace samerun::agent {

struct Helper {
  enum Order : std::uint32_t { kNone, kWork, kQuit };
  std::atomic<std::uint32_t> order;
  int tid;       // 0 if it is not running.
  bool mapped;   // Its area is.
  bool claimed;  // A guest thread has yet to collect its result.
  std::uint32_t thread_slot;
  ThreadWork work;  // If null, it makes `call`.
  Call call;
  long result;
  long signal;  // That the call raised, if it is positive.
};

namespace {

constexpr std::uint64_t kAreaSize = 4 * kMiB;  // A helper's stack, then its bounce buffer.
constexpr std::uint64_t kStackSize = 64 * 1024UL;
constexpr std::uint64_t kMaxHelpers = (kAgentEnd - kHelperAreas) / kAreaSize;
constexpr std::int64_t kDiskCost = 100'000;  // In logical time.

std::array<Helper, kMaxHelpers> helpers;
constexpr Helper& background = helpers.front();
void (*background_work)();

std::uint64_t AreaOf(const Helper& helper) {
  return kHelperAreas + (&helper - helpers.data()) * kAreaSize;
}

// The kernel signals the thread whose write fails in these ways, and a helper blocks all signals.
long TakeWriteSignal(long result) {
  const SignalSet raised = SignalBit(result == -EPIPE ? SIGPIPE : SIGXFSZ);
  const timespec now{};
  return result == -EPIPE || result == -EFBIG
             ? Raw(SYS_rt_sigtimedwait, &raised, nullptr, &now, sizeof raised)
             : 0;
}

void Work(void* argument) {
  Helper& helper = *static_cast<Helper*>(argument);
  for (;;) {
    while (helper.order == Helper::kNone) {
      Raw(SYS_futex, &helper.order, FUTEX_WAIT_PRIVATE, Helper::kNone, nullptr);
    }
    if (helper.order.exchange(Helper::kNone) == Helper::kQuit) Raw(SYS_exit, 0);
    if (&helper == &background) {
      background_work();
      continue;
    }
    if (helper.work != nullptr) {
      helper.work(AreaOf(helper) + kStackSize, state.threads[helper.thread_slot]);
    } else {
      helper.result = Gate(helper.call.number, helper.call.arguments);
      helper.signal = TakeWriteSignal(helper.result);
    }
    control.helper_done[helper.thread_slot] = true;
    const std::uint64_t one = 1;
    Raw(SYS_write, OwnFd(kDoorbellFd), &one, sizeof one);
  }
}

void Give(Helper& helper, Helper::Order order) {
  helper.order = order;
  Raw(SYS_futex, &helper.order, FUTEX_WAKE_PRIVATE, 1);
}

bool Start(Helper& helper) {
  if (!helper.mapped) {
    helper.mapped = !Failed(Raw(SYS_mmap, AreaOf(helper), kAreaSize, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0));
    if (!helper.mapped) return false;
  }
  // It is born with the lane's mask, and must never take one of the guest's signals.
  const SignalSet blocked = ~(SignalBit(kHelperInterrupt) | SignalBit(SIGSEGV) | SignalBit(SIGBUS) |
                              SignalBit(SIGFPE) | SignalBit(SIGILL) | SignalBit(SIGTRAP));
  const SignalSet none = 0;
  Raw(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, nullptr, sizeof blocked);
  const long tid = StartKernelThread(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND |
                                         CLONE_THREAD | CLONE_SYSVSEM | CLONE_UNTRACED,
                                     AreaOf(helper) + kStackSize, nullptr, Work, &helper);
  Raw(SYS_rt_sigprocmask, SIG_SETMASK, &none, nullptr, sizeof none);
  helper.tid = Failed(tid) ? 0 : static_cast<int>(tid);
  return helper.tid != 0;
}

Helper* Claim() {
  if (ThisLane().borrowed) return nullptr;
  for (Helper& helper : helpers) {
    if (helper.claimed || &helper == &background) continue;
    if (helper.tid == 0 && !Start(helper)) return nullptr;
    helper.claimed = true;
    return &helper;
  }
  return nullptr;
}

// Left to itself, the kernel often wakes a helper on the lane's own core.
bool PlaceBackground() {
  constexpr std::uint32_t kWakesBetweenLooks = 4096;
  static std::uint32_t avoided_core, wakes;
  static bool has_core;
  std::uint32_t core = 0;
  Raw(SYS_getcpu, &core, nullptr, nullptr);
  if (wakes++ % kWakesBetweenLooks != 0 && core == avoided_core &&
      (!has_core || background.tid != 0)) {
    return has_core;
  }
  avoided_core = core;
  std::array<std::uint64_t, 64> cores{};
  Raw(SYS_sched_getaffinity, 0, sizeof cores, cores.data());
  cores[core / 64 % cores.size()] &= ~(1UL << core % 64);
  has_core = cores != decltype(cores){} && (background.tid != 0 || Start(background)) &&
             Raw(SYS_sched_setaffinity, background.tid, sizeof cores, cores.data()) == 0;
  return has_core;
}

// The kernel reads a write's bytes at once, but a helper starts only after other threads have run,
// and those may change the buffer. MariaDB's do, and its log would then hold stale records.
// False if the bytes cannot be copied.
bool CopyBytesToWrite(Helper& helper, const Buffer& sent) {
  const Call call = helper.call;
  if (sent.size == Buffer::kVector && call[sent.argument + 1] > IOV_MAX) return false;
  const std::uint64_t room = AreaOf(helper) + kStackSize;
  std::uint64_t start = 0;
  std::uint64_t total = 0;
  std::uint64_t pieces = 0;
  bool copied = true;
  ForEachPiece(sent, call, UINT64_MAX, [&](std::uint64_t address, std::uint64_t size) {
    // Direct I/O must find the same alignment.
    if (pieces++ == 0) start = room + kPageSize + address % kPageSize;
    copied = copied && size <= AreaOf(helper) + kAreaSize - start - total &&
             GuestPtr<char>(address).Load(reinterpret_cast<char*>(start + total), size);
    total += size;
  });
  if (sent.size != Buffer::kVector) {
    helper.call = call.With(sent.argument, start);
    return copied;
  }
  *reinterpret_cast<iovec*>(room) = {reinterpret_cast<void*>(start), total};
  helper.call = call.With(sent.argument, room).With(sent.argument + 1, 1);
  return copied && pieces == call[sent.argument + 1];
}

// The interrupt is repeated, because one may come just before the call starts.
void Interrupt(const Helper& helper) {
  const timespec moment{0, 100'000};
  while (!control.helper_done[helper.thread_slot]) {
    Raw(SYS_tkill, helper.tid, kHelperInterrupt);
    Raw(SYS_nanosleep, &moment, nullptr);
  }
}

}  // namespace

long RunOnHelper(const Call& call, Wait wait, const Buffer& output) {
  // While recording, guest memory may change only at the moment when a replay would change it.
  const bool bounces = Journaling() && output.size == Buffer::kResult;
  const bool fits = bounces ? call[output.other] <= kAreaSize - kStackSize
                            : !Journaling() || output.size != Buffer::kVector;
  Helper* helper = fits && !Replaying() ? Claim() : nullptr;
  const SyscallSpec* spec = SpecOf(call.number);
  const bool writes = wait == Wait::kDisk && spec != nullptr && spec->sent.size != Buffer::kAbsent;
  if (helper != nullptr) {
    helper->call = bounces ? call.With(output.argument, AreaOf(*helper) + kStackSize) : call;
    if (writes && !CopyBytesToWrite(*helper, spec->sent))
      std::exchange(helper, nullptr)->claimed = false;
  }
  control.helper_done[state.current_slot] = helper == nullptr;
  if (helper != nullptr) {
    helper->work = nullptr;
    helper->thread_slot = state.current_slot;
    Give(*helper, Helper::kWork);
  }
  // With no helper, the thread still gives way. It writes before that, and makes any other call
  // after it.
  const long written =
      writes && helper == nullptr && !Replaying() ? Gate(call.number, call.arguments) : 0;
  const std::uint64_t one = 1;
  if (helper == nullptr && !Replaying()) Raw(SYS_write, OwnFd(kDoorbellFd), &one, sizeof one);
  const Deadline turn{kNever, wait == Wait::kDisk ? LogicalNow() + kDiskCost : kNever};
  const WakeReason reason = Block(wait, &state.awaiting_helpers, turn);
  // A replay that starts from a snapshot inherits helpers that do not run.
  if (helper == nullptr || Replaying()) {
    if (reason == WakeReason::kSignal) return -EINTR;
    return Replaying() || writes ? written : Gate(call.number, call.arguments);
  }
  Interrupt(*helper);
  long result = helper->result;
  if (helper->signal > 0) Raw(SYS_kill, Raw(SYS_getpid), helper->signal);
  if (bounces && result > 0) {
    const auto* bytes = reinterpret_cast<const char*>(AreaOf(*helper) + kStackSize);
    if (!call.Ptr<char>(output.argument).Store(bytes, result)) result = -EFAULT;
  }
  helper->claimed = false;
  return result;
}

Helper* StartOnHelper(HelperWork prepare, ThreadWork work) {
  Helper* helper = Claim();
  control.helper_done[state.current_slot] = helper == nullptr;
  if (helper == nullptr) return nullptr;
  prepare(AreaOf(*helper) + kStackSize);
  helper->work = work;
  helper->thread_slot = state.current_slot;
  Give(*helper, Helper::kWork);
  return helper;
}

void FinishOnHelper(Helper& helper, HelperWork collect) {
  Interrupt(helper);
  collect(AreaOf(helper) + kStackSize);
  helper.claimed = false;
}

void StartOnAnotherCore(void (*work)()) {
  if (background.order != Helper::kNone || !PlaceBackground()) return;
  background_work = work;
  Give(background, Helper::kWork);
}

bool HelperIsDone(const Thread& thread) {
  return control.helper_done[state.threads.SlotOf(thread)];
}

void NoteHelperDone(Thread& thread) {
  if (state.real_time || thread.wait != Wait::kDisk) {
    Wake(thread);
  } else {
    thread.queue->Remove(thread);
    thread.queue = nullptr;
  }
}

void ReleaseFinishedHelpers() {
  for (Thread& thread : state.threads.touched()) {
    if (thread.wait == Wait::kDisk && thread.queue == nullptr) Wake(thread);
  }
}

void RetireHelpers() {
  if (ThisLane().borrowed || Replaying()) return;
  for (Helper& helper : helpers) {
    if (helper.tid == 0) continue;
    if (helper.claimed) Interrupt(helper);
    Give(helper, Helper::kQuit);
    while (Raw(SYS_tkill, helper.tid, 0) == 0) Raw(SYS_sched_yield);
    helper.tid = 0;
  }
}

void ForgetHelpers() {
  sender::ForgetHelper();
  for (Helper& helper : helpers) {
    if (!helper.mapped && &helper != &background) break;
    helper.order = Helper::kNone;
    helper.tid = 0;
    helper.claimed = false;
  }
}

}  // namespace samerun::agent
