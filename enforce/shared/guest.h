// What the kernel would keep about the guest's threads, processes and open files. The pointers are
// the agent's: the supervisor never follows one.
#pragma once

#include <array>
#include <csignal>
#include <cstdint>

#include "enforce/lanes/step_costs.h"
#include "enforce/shared/containers.h"
#include "enforce/shared/layout.h"
#include "windowing/matcher.h"

namespace samerun {

struct File;
struct Process;
struct Thread;

inline constexpr int kMaxSignal = 64;
using SignalSet = std::uint64_t;
constexpr SignalSet SignalBit(int signal) { return SignalSet{1} << (signal - 1); }

// Somebody's interest in a file: a blocked thread's, or an item of an epoll instance.
struct Watch {
  Link<Watch> on_file;
  Link<Watch> of_owner;
  Link<Watch> on_ready_list;
  File* file;
  Thread* thread;
  File* epoll;
  std::uint32_t events;
  int fd;
  std::uint64_t data;
  bool ready;
};
using OwnedWatches = List<Watch, &Watch::of_owner>;

enum class FileKind : std::uint8_t {
  kUnknown,     // Not looked at yet.
  kPlain,       // Always ready: a file, a folder, most devices.
  kPollable,    // The kernel says when it is ready: pipes, terminals, most sockets.
  kConnection,  // A client's stream. What it sends is seen only once admitted.
  kEpoll,       // Emulated.
  kSignals,     // A signalfd, emulated.
};

// An open file description.
struct File {
  std::uint32_t references;
  std::uint32_t serial;  // Tells it from earlier files in the same slot.
  FileKind kind;
  std::uint8_t stream;  // 1 or 2 if it is the stdout or stderr that the guest was given.
  bool foreign;         // It came from elsewhere, so others may use it and change its flags.
  bool slow;            // Foreign, and once kept the lane waiting in vain.
  bool socket;
  bool stream_socket;
  bool tcp;
  bool udp;
  bool answers;  // A UDP socket with an address of its own and no peer: each datagram is a request.
  bool regular;
  bool registered;      // With the guest-wide epoll instance.
  bool refuses_nowait;  // RWF_NOWAIT does not work on it.
  bool mode_known;      // The next two, and the timeouts, are current.
  bool nonblocking;
  bool synchronous;                      // O_DIRECT or O_DSYNC.
  std::array<std::int64_t, 2> timeouts;  // To receive and to send; 0 for none.
  std::uint64_t inode;

  // A connection.
  std::uint32_t ready;  // Poll events, as far as admitted.
  bool replied;         // Something was sent since the last byte was read.
  bool shut;            // The guest has shut it down, so a send may have to fail.
  bool unsure;          // POLLIN in `ready` was not confirmed since a read.
  bool arrived;         // It has input that waits for the next window.
  Link<File> arrival;
  std::uint32_t unheld_replies;  // So many more are sent at once, since the last was in pieces.
  std::int64_t send_credit;      // Bytes that surely fit into the send buffer.

  SignalSet signals;  // A signalfd's.
  int names_thread;   // It stands in for the `comm` file of the thread with this tid.

  List<Watch, &Watch::on_file> watches;
  OwnedWatches items;  // An epoll instance's.
  List<Watch, &Watch::on_ready_list> ready_items;
};

enum class Wait : std::uint8_t {
  kNone,
  kFutex,
  kSleep,
  kFile,
  kSignal,
  kChild,
  kAdmission,
  kCall,  // A call on a helper, which a signal may interrupt.
  // No signal ends those from here on.
  kDisk,
  kVfork,
  kStopped,
  kLane,  // It computes on another lane, or waits for one.
  kGuard,
};
enum class WakeReason : std::uint8_t { kReady, kTimeout, kSignal };

// Identifies a futex word: by process and address, or by shared object and offset.
struct FutexKey {
  std::uint64_t space;
  std::uint64_t offset;
  friend constexpr bool operator==(const FutexKey&, const FutexKey&) = default;
};

// Kept only with several lanes.
struct StepInProgress {
  StepHistory history;
  std::uint64_t exit;                // Where the thread may leave the turn; 0 for at once.
  std::uint64_t call_stack_pointer;  // At the entry of the pthread function that it may be in.
  std::uint64_t time;                // So far, while costs are learned.
  bool away;
};

// Kept only if a guard is stored. Locks are addresses, or 0.
struct GuardProgress {
  std::uint64_t wanted;      // The lock that its last pthread call takes.
  std::uint64_t first_lock;  // The lock of the first section of a guarded unit, while it is in one.
  Site first;
};

struct Thread {
  Link<Thread> in_queue;  // The run queue, or the one it waits in.
  Link<Thread> in_process;
  List<Thread, &Thread::in_queue>* queue;
  Process* process;
  std::uint32_t process_slot;
  ThreadId id;  // kNone in a free slot.
  int tid;
  Wait wait;
  WakeReason wake_reason;
  bool signalled;  // It must look at its signals before it runs guest code again.
  std::uint32_t pauses;
  std::uint32_t readings;  // Of clocks, in a row.

  std::uint64_t steps;
  std::uint32_t blocks;  // How often it has blocked or given way since its last step.
  std::uint64_t last_step_key;
  Operation last_operation;
  std::uint64_t last_object;   // The mutex or other object of that step.
  std::uint64_t last_partner;  // Its second argument: a condition's mutex.
  std::uint64_t location;      // What that step is about, while a search policy steers.
  bool only_reads;
  Cursor cursor;
  File* client;  // Whose request it is working on.

  std::uint32_t heap_place;
  std::int64_t due;       // On the clock that orders timers.
  std::int64_t real_due;  // On CLOCK_MONOTONIC.
  std::uint64_t timer_serial;
  std::array<std::int64_t, 2> last_reading;  // Of CLOCK_REALTIME and CLOCK_MONOTONIC.

  FutexKey futex;
  std::uint64_t futex_address;
  std::uint32_t futex_bits;
  OwnedWatches watches;

  SignalSet mask;
  SignalSet pending;
  SignalSet awaited;  // In sigtimedwait, or reading a signalfd.
  SignalSet saved_mask;
  bool restore_mask;
  stack_t alternate_stack;

  std::uint64_t set_tid;  // Where to write its tid before it first runs.
  std::uint64_t clear_tid;
  std::uint64_t robust_list;
  std::array<char, 16> name;
  StepInProgress step;
  GuardProgress guard;
  bool has_affinity;
  std::array<std::uint64_t, 16> affinity;
};
using ThreadQueue = List<Thread, &Thread::in_queue>;

constexpr bool Before(const Thread& a, const Thread& b) {
  return a.due != b.due ? a.due < b.due : a.timer_serial < b.timer_serial;
}

struct PendingSignal {
  Link<PendingSignal> in_process;
  Thread* thread;  // Null if any thread may take it.
  siginfo_t info;
};

// The kernel's struct sigaction.
struct SignalAction {
  static constexpr std::uint64_t kDefault = 0;
  static constexpr std::uint64_t kIgnore = 1;
  std::uint64_t handler;
  std::uint64_t flags;
  std::uint64_t restorer;
  SignalSet mask;
};

// The descriptors that the agent keeps in a guest process, hidden from the guest.
enum OwnDescriptor { kImageFd, kWorldFd, kEpollFd, kDoorbellFd, kFilesFd, kStubFd, kOwnFdCount };

// A POSIX timer that signals one thread.
struct DirectedTimer {
  int timer;
  int tid;
};

struct Process {
  int pid;  // As recorded, in a replay. 0 in a free slot.
  int uid;
  Process* parent;
  ThreadQueue vfork_parent;
  int exit_signal;
  bool stopped;
  int stop_report;  // A wait status that its parent has not collected.
  bool has_timers;
  FixedVector<DirectedTimer, 1024> directed_timers;
  List<Thread, &Thread::in_process> threads;
  ThreadQueue stopped_threads;

  SignalSet pending;
  List<PendingSignal, &PendingSignal::in_process> signals;
  std::array<SignalAction, kMaxSignal + 1> actions;

  std::array<int, kOwnFdCount> own_fds;  // -1 if absent.
  std::uint32_t descriptor_end;          // No descriptor from here on is in the table.
};

enum class DefaultAction { kTerminate, kCore, kIgnore, kStop };

constexpr DefaultAction DefaultActionOf(int signal) {
  constexpr SignalSet kIgnored =
      SignalBit(SIGCHLD) | SignalBit(SIGCONT) | SignalBit(SIGURG) | SignalBit(SIGWINCH);
  constexpr SignalSet kStopping =
      SignalBit(SIGSTOP) | SignalBit(SIGTSTP) | SignalBit(SIGTTIN) | SignalBit(SIGTTOU);
  constexpr SignalSet kCrashing = SignalBit(SIGSEGV) | SignalBit(SIGBUS) | SignalBit(SIGILL) |
                                  SignalBit(SIGFPE) | SignalBit(SIGABRT) | SignalBit(SIGTRAP) |
                                  SignalBit(SIGSYS);
  const SignalSet bit = SignalBit(signal);
  if ((bit & kIgnored) != 0) return DefaultAction::kIgnore;
  if ((bit & kStopping) != 0) return DefaultAction::kStop;
  return (bit & kCrashing) != 0 ? DefaultAction::kCore : DefaultAction::kTerminate;
}

}  // namespace samerun
