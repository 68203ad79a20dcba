// The agent's first steps in a process, after every exec.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "enforce/runtime/code_map.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/lifecycle.h"
#include "enforce/runtime/mappings.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/search/agent/search.h"

namespace samerun::agent {
namespace {

void MapOrExit(std::uint64_t address, std::uint64_t size, int protection, int flags, int fd) {
  if (Failed(Raw(SYS_mmap, address, size, protection, flags | MAP_FIXED | MAP_NORESERVE, fd, 0))) {
    Fail("there is no room for the agent; raise the limit on address space with ulimit -v");
  }
  Raw(SYS_madvise, address, size, MADV_DONTDUMP);
}

void CreateFirstThread() {
  Process& process = *state.processes.Allocate();
  process.pid = setup.pid;
  process.uid = setup.uid;
  process.own_fds = setup.own_fds;
  for (int signal = 1; signal <= kMaxSignal; ++signal) {
    if ((setup.ignored_signals & SignalBit(signal)) != 0) {
      process.actions[signal].handler = SignalAction::kIgnore;
    }
  }
  state.current = NewThread(process);
  state.current_slot = state.threads.SlotOf(Self());
  Self().mask = setup.signal_mask;
  for (int fd = 0; fd < static_cast<int>(64 * setup.open_descriptors.size()); ++fd) {
    if ((setup.open_descriptors[fd / 64] >> fd % 64 & 1) == 0) continue;
    AddDescriptor(fd);
    PeekFile(fd)->foreign = true;
    PeekFile(fd)->stream = fd <= 2 ? fd : 0;
  }
  if (setup.chaos != Chaos::Span::kNever) {
    state.order.Abandon();
    state.steered = true;
    state.chaos.Start(setup.chaos, setup.chaos_seed, setup.chaos_strategy);
  }
  StartWindowBudget();
}

// Does to the agent's records what the kernel has done to the process.
void CompleteExec() {
  Process& process = ThisProcess();
  Thread& self = Self();
  for (Thread& thread : process.threads) {
    if (&thread != &self) RemoveThread(thread);
  }
  self.tid = process.pid;
  self.alternate_stack = {};
  self.clear_tid = self.robust_list = self.set_tid = 0;
  self.last_reading = {};
  process.directed_timers.Truncate(0);
  for (SignalAction& action : process.actions) {
    action = {action.handler == SignalAction::kIgnore ? SignalAction::kIgnore : 0, 0, 0, 0};
  }
  for (int fd = 0; fd < static_cast<int>(process.descriptor_end); ++fd) {
    if (PeekFile(fd) != nullptr && Kernel(SYS_fcntl, fd, F_GETFD) < 0) DropDescriptor(process, fd);
  }
  PassWith(MakeCall(SYS_prctl, PR_GET_NAME, self.name.data()), {Struct<decltype(self.name)>(1)});
  WakeAll(process.vfork_parent);
}

// The kernel has written to these, beyond what their files hold.
void JournalContent(const BootImage& image, const BootMapping& mapping) {
  std::uint64_t start = mapping.end;
  if (mapping.kind == BootMapping::kStack) start = PageFloor(image.stack_pointer);
  if (mapping.file != 0 && (mapping.protection & PROT_WRITE) != 0) start = mapping.end - kPageSize;
  journal::Bytes(start, mapping.end - start);
}

std::uint64_t StackLimit() {
  rlimit limit{};
  Raw(SYS_getrlimit, RLIMIT_STACK, &limit);
  return limit.rlim_cur;
}

// Records what the kernel has loaded, or puts that in place of the stub.
void JournalImage(BootImage& image) {
  for (const BootMapping& mapping : image.mappings) {
    if (Replaying()) Raw(SYS_munmap, mapping.start, mapping.end - mapping.start);
  }
  journal::Begin(Tag::kImage);
  image.entry = journal::Number(image.entry);
  image.stack_pointer = journal::Number(image.stack_pointer);
  const std::uint64_t stack_size = journal::Number(LargestStack(StackLimit()));
  image.mappings.Truncate(journal::Number(image.mappings.size()));
  for (BootMapping& mapping : image.mappings) {
    journal::Object(mapping);
    if (mapping.kind == BootMapping::kKernel) continue;
    const std::uint64_t start = mapping.kind == BootMapping::kStack
                                    ? std::min(mapping.start, mapping.end - stack_size)
                                    : mapping.start;
    if (start < kAgentEnd && mapping.end > kAgentBase) Fail("the program overlaps the agent");
    if (Replaying()) {
      MapRecorded(start, mapping.end - start, static_cast<int>(mapping.protection), mapping.file,
                  mapping.offset);
    }
    JournalContent(image, mapping);
  }
  journal::End();
}

}  // namespace

extern "C" [[noreturn]] void samerun_boot(int world_fd, std::uint32_t process_slot) {
  MapOrExit(kWorldAddress, sizeof(World), PROT_READ | PROT_WRITE, MAP_SHARED, world_fd);
  MapOrExit(kFarArena, kArenaSize, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  BecomeLane(process_slot, false);
  AllowCycleCounter();
  SetClockFunction(control.clock_function);
  const SignalSet none = 0;
  Raw(SYS_rt_sigprocmask, SIG_SETMASK, &none, nullptr, sizeof none);
  if (Replaying() && control.snapshot_wanted) Ask(Request::kSnapshot);
  const bool first = state.last_thread_id == 0;
  if (first) CreateFirstThread();
  // In a replay, the exec that led here has read its result already.
  if (first || !Replaying()) journal::Input(Tag::kValue, [] { return 0; });
  CompleteExec();
  BootImage& image = control.boot;
  JournalImage(image);
  for (const BootMapping& mapping : image.mappings) {
    if (mapping.file != 0 && (mapping.protection & PROT_EXEC) != 0) {
      NoteCodeMapped(mapping.file, mapping.start, mapping.end, mapping.offset);
    }
  }
  if (control.searching) search::Boot(first);
  InitializeContext(ContextOf(Self()), image.entry, image.stack_pointer);
  StartContext(ContextOf(Self()));
}

}  // namespace samerun::agent
