// The memory that all of a guest's processes share with each other and with the supervisor.
// It starts as zeros. The lane that holds the turn may change `state`; nobody else does.
#pragma once

#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "enforce/search/sampler.h"
#include "enforce/shared/debugger.h"
#include "enforce/shared/guards.h"
#include "enforce/shared/guest.h"
#include "enforce/shared/journal_format.h"
#include "enforce/shared/observation.h"
#include "enforce/shared/switch_log.h"
#include "enforce/stored_order.h"
#include "enforce/x86_64/frame.h"

namespace samerun {

enum class Mode : std::uint8_t { kRun, kRecord, kReplay };

inline constexpr std::int64_t kNever = INT64_MAX;
inline constexpr std::int64_t kSecond = 1'000'000'000;
inline constexpr std::int64_t kMillisecond = 1'000'000;

// All that the guest's first moment depends on, apart from its image and its schedules.
struct Setup {
  int pid;
  int uid;
  SignalSet ignored_signals;
  SignalSet signal_mask;
  std::array<std::uint64_t, 16> open_descriptors;  // A bit for each of the first 1,024.
  std::array<int, kOwnFdCount> own_fds;
  std::uint32_t window_size;
  std::int64_t window_timeout;
  bool portable;               // Show the guest no CPU feature past x86-64-v3.
  std::uint64_t vector_state;  // The XSAVE components that belong to a thread.
  Chaos::Span chaos;
  Strategy chaos_strategy;
  std::uint64_t chaos_seed;
};

// A function of the setup, the schedules and the inputs alone, so it is the same in a replay.
struct State {
  Thread* current;
  std::uint32_t current_slot;
  std::uint64_t points;
  std::uint64_t next_decision;  // The earlier of the next two.
  std::uint64_t slice_end;
  std::uint64_t window_end;
  std::uint32_t switches;  // In this window.
  std::uint32_t idle_yields;
  std::uint64_t admissions;
  std::uint64_t sync_operations;
  std::uint64_t preemptions;   // At a point, because the watchdog asked.
  std::uint64_t forced_stops;  // Between points.
  std::uint64_t order_digest;  // Of every step, and which thread took it.
  std::uint32_t checksum;      // Of every point and output, while there is a journal.

  // Until the guest depends on real time, timers are ordered by a clock that counts its work.
  bool real_time;
  std::int64_t logical_offset;
  std::uint64_t timer_serial;

  bool files_changed;    // The guest may have made a file ready since the last admission.
  bool sockets_changed;  // The same, for a connection.
  bool stuck_reported;
  std::uint32_t listener_slot;  // The thread last seen waiting for the outside.
  std::uint32_t last_thread_id;
  std::uint32_t file_serial;
  std::uint32_t registered_files;
  std::uint64_t anonymous_objects;
  std::uint64_t defer_replies_from;  // A count of admissions.

  ThreadQueue runnable;
  ThreadQueue awaiting_admission;
  ThreadQueue awaiting_helpers;
  ThreadQueue awaiting_children;
  std::uint32_t lanes;  // 0 or 1 for one.
  std::uint64_t long_steps;
  ThreadQueue away;  // On other lanes, in the order in which they rejoin.
  ThreadQueue awaiting_lane;
  List<File, &File::arrival> arrivals;
  std::array<JournaledClock, 16> clocks;
  FixedVector<File*, 1024> signal_files;
  FixedVector<std::uint64_t, 1024> shared_inodes;  // Files that were mapped with MAP_SHARED.
  std::array<ThreadQueue, 1024> futex_queues;

  bool steered;          // A search policy may choose, where no stored order does.
  std::int64_t delayed;  // How far that policy has let time jump ahead.
  Chaos chaos;
  Guards guards;
  StoredOrder order;
  FixedVector<Departure, kMaxDepartures> departures;  // Those that this run made.
  Heap<Thread, kMaxThreads> timers;
  Pool<Thread, kMaxThreads> threads;
  Pool<Process, kMaxProcesses> processes;
  Pool<PendingSignal, 1 << 16> signals;
  Pool<File, kMaxFiles> files;
  Pool<Watch, 2 * kMaxFiles> watches;
  Matcher matcher;
  std::array<std::array<std::uint32_t, kMaxDescriptors>, kMaxProcesses> descriptors;  // File slots.
};

// From the supervisor to whichever lane admits input next.
struct Message {
  enum Kind : std::uint32_t { kSignal, kDied, kAddGuard, kDropGuard };
  Kind kind;
  std::uint32_t process_slot;
  int pid;
  int status;      // kDied: as from wait().
  siginfo_t info;  // For a guard, its first bytes are the Guard.
};

struct BootMapping {
  std::uint64_t start;
  std::uint64_t end;
  std::uint64_t offset;
  std::uint32_t protection;
  std::uint32_t file;  // A FileId, or 0.
  enum Kind : std::uint32_t { kImage, kStack, kKernel } kind;
  std::uint32_t unused;
};

// What the kernel set up at the last exec.
struct BootImage {
  std::uint64_t entry;
  std::uint64_t stack_pointer;
  FixedVector<BootMapping, 128> mappings;
};

// What the agent asks of the supervisor. Each costs a ptrace stop.
enum class Request : std::uint32_t {
  kAddArena,      // (start)
  kOpenFile,      // (fd) -> FileId; a recording takes a copy of the file.
  kLoadFile,      // (FileId, region): a replay fills a region of kFilesFd.
  kCodeMapped,    // (FileId, start, end, offset) -> whether `Control::module` was set.
  kCodeUnmapped,  // (start, end)
  kJournal,       // Make room in the journal, or refill it.
  kHashMemory,    // -> a hash of the process's writable memory.
  kSeek,          // A replay must find `Control::stop`.
  kArrived,       // A kSeek site was reached -> whether it is the stop.
  kCrash,         // (signal)
  kStuck,         // Nothing can run, and nothing is awaited -> whether to end the guest.
  kDiverged,      // (Divergence, expected, seen); does not return.
  kKill,          // (process slot)
  kRefused,       // (syscall number): a call that cannot be recorded was answered with ENOSYS.
  kDebug,         // The running thread is where the debugger wants it.
  kObserve,       // (ObserverRequest, ...): see racemem/trace_format.h.
  kSearch,        // (SearchRequest, ...)
  kSnapshot,      // (the SharedMappings): the guest can be saved now, or a replay be restored.
  kTimeline,      // (whether to unwind the running thread) -> that stack's id; empties the log.
  kFail,          // (address of text): the agent cannot go on; does not return.
  kFrameRule,     // (address) -> its FrameRule.
  kPatch,         // No thread is on another lane, so the sites that keep trapping can be patched.
};

// What the supervisor makes of a call that has put the lane to sleep. It moves to a helper.
inline constexpr long kBlocked = -600;

struct ModuleInfo {
  std::uint64_t start;
  std::uint64_t end;
  std::uint64_t bias;
  ModuleId id;
};

// Tells one state of a file from another, if the file is settled.
inline std::uint64_t StampOf(const struct stat& status) {
  return Mix(Mix(status.st_dev, status.st_ino),
             Mix(status.st_size, status.st_ctim.tv_sec * kSecond + status.st_ctim.tv_nsec));
}
// A file that was just changed can change again within the resolution of its timestamps.
inline bool IsSettled(const struct stat& status, std::int64_t now) {
  const std::int64_t resolution = status.st_ctim.tv_nsec == 0 ? 2 * kSecond : 20 * kMillisecond;
  return now > status.st_ctim.tv_sec * kSecond + status.st_ctim.tv_nsec + resolution;
}

struct KnownFile {
  std::uint64_t stamp;
  std::uint32_t id;
};

struct SharedMapping {
  std::uint64_t start;
  std::uint64_t end;
  std::uint64_t object;  // The same in every process that maps it.
  std::uint64_t offset;
  bool named;  // A process outside the guest could map it too.
};
using SharedMappings = FixedVector<SharedMapping, 65536>;

// A replay maps a stack whole. The kernel keeps as much free below it as its limit allows.
constexpr std::uint64_t LargestStack(std::uint64_t limit) {
  return PageFloor(std::min(limit, 1024 * kMiB));
}

// A replay keeps each mapped file at a multiple of this in kFilesFd.
inline constexpr std::uint64_t kRegionSize = std::uint64_t{1} << 40;
// Regions below this hold a file as it was copied; those from here on, memory that is shared.
inline constexpr std::uint64_t kFirstSharedRegion = 1 << 22;
// The agent leaves these to the nameless shared memory of a recording's snapshot.
inline constexpr std::uint64_t kFirstRestoredRegion = 13 << 19;

// A run that measures steps has one lane.
struct LaneLearning {
  bool active;
  bool serving;
  std::uint64_t cycles_per_microsecond;
  std::uint64_t all_time;
  std::uint64_t parallel_time;  // In long steps, while another thread could have run.
};

// Clocks that count the guest's work and skip its waits. They stand in for the kernel's, beneath
// the journal, so a replay need not know.
struct VirtualClock {
  bool on;
  std::int64_t real_start;
  std::int64_t monotonic_start;
  std::int64_t skew;  // Time that has passed, apart from what points stand for.
};

// How the lanes and the supervisor work together. It depends on timing: whatever the agent learns
// from here goes through the journal before it touches `State`.
struct Control {
  Mode mode;
  Observing observing;
  bool searching;
  std::uint32_t search_job;
  VirtualClock virtual_clock;
  std::atomic<bool> urgent;           // End the window at the next point.
  std::atomic<bool> out_of_patience;  // And go by real time from then on.
  std::atomic<bool> hash_wanted;
  std::atomic<bool> snapshot_wanted;  // At the next admission; in a replay, at the first boot.
  std::atomic<bool> idle;
  std::atomic<bool> replies_waiting;
  std::atomic<bool> may_offload;          // The lane is in a call that can end with kBlocked.
  std::atomic<std::int64_t> window_wait;  // Nanoseconds spent waiting for windows to fill.
  std::uint64_t next_async_point;         // In a replay: where the journal's next entry belongs.

  std::atomic<std::uint32_t> holder;  // The slot of the process whose turn it is.
  bool leaving;                       // The holder is ending its own process, in good order.
  std::atomic<bool> orphaned;         // The last holder died.
  std::array<std::atomic<std::uint32_t>, kMaxProcesses> turn;  // Futex words.

  std::uint32_t forking_slot;
  bool fork_shares_memory;
  bool fork_advised;   // Some process has used MADV_DONTFORK or MADV_WIPEONFORK.
  bool restorable;     // The replay keeps all shared memory in kFilesFd, where a snapshot finds it.
  int passing_signal;  // The agent sent itself this one, and the supervisor lets it through.
  std::uint64_t fault_address;   // The guest instruction behind the last fault.
  std::uint64_t clock_function;  // The vDSO's clock_gettime in the process that is booting, or 0.
  ModuleInfo module;
  BootImage boot;
  StopRecord stop;
  Debugger debugger;
  SwitchLog switch_log;

  std::atomic<std::uint32_t> messages_posted;
  std::atomic<std::uint32_t> messages_taken;
  std::array<Message, 4096> messages;

  std::array<std::atomic<bool>, kMaxThreads> helper_done;
  std::array<std::int64_t, kMaxThreads> cpu_time;
  std::uint32_t threads_away;  // While there are any, no code may be patched.
  LaneLearning lane_learning;
  StepCosts costs;  // Being learned, or else stored and unchanging.
  std::array<KnownFile, 4096> known_files;
  std::array<std::uint64_t, 4096> loaded_regions;
  JournalRing journal;
  bool patches_wanted;             // No more threads should go away until kPatch has been asked.
  std::uint64_t connections_made;  // How many stream connections the guest has made as a client.
};

struct World {
  Setup setup;
  Control control;
  alignas(kPageSize) State state;
  Observation observation;
};
static_assert(kWorldAddress + sizeof(World) <= kHelperAreas);

}  // namespace samerun
