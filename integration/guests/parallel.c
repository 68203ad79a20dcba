// Threads that compute for a random time between their shared accesses. Each scenario's output
// depends on the order of those accesses, and on nothing else.
#include <sys/random.h>

#include "integration/guests/scenario.h"
#include "integration/guests/x86_64/vsyscall.h"

enum { kThreads = 4, kRounds = 12 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned long total;
static _Thread_local uint64_t noise;

// Some 50 to 400 microseconds, different in every run.
__attribute__((noinline)) static void Compute(void) {
  noise = noise * 6364136223846793005UL + 1442695040888963407UL;
  uint64_t value = noise;
  for (uint64_t left = 40000 + (noise >> 33) % 280000; left > 0; --left) {
    value = value * 31 + left;
    __asm__ volatile("" : "+r"(value));
  }
}

static void (*touch)(long who);

THREAD(Work) {
  CHECK_EQ(getrandom(&noise, sizeof noise, 0), sizeof noise);
  for (int i = 0; i < kRounds; ++i) {
    Compute();
    touch((long)argument);
  }
  return NULL;
}

#define PARALLEL(name, result)        \
  static void Touch_##name(long who); \
  SCENARIO(name) {                    \
    touch = Touch_##name;             \
    Together(kThreads, Work);         \
    printf("%lu\n", (result));        \
  }                                   \
  static void Touch_##name(__attribute__((unused)) long who)

static void Stir(volatile unsigned long* value, long who) { *value = *value * 31 + who + 1; }

// Ordered by synchronization alone.

PARALLEL(ordered_by_mutex, total) {
  OK(pthread_mutex_lock(&mutex));
  Stir(&total, who);
  OK(pthread_mutex_unlock(&mutex));
}

PARALLEL(ordered_by_stdio, total) { printf("%ld", who); }

PARALLEL(ordered_by_write, total) { CHECK_EQ(write(STDOUT_FILENO, &"abcd"[who], 1), 1); }

PARALLEL(ordered_with_vsyscalls, total) {
  MicrosecondsWithoutVdso();
  Touch_ordered_by_mutex(who);
}

// The same helpers take steps and write to the disk.
PARALLEL(ordered_by_disk, total) {
  char bytes[64 * 1024];
  memset(bytes, 0xff, sizeof bytes);
  const int file = MUST(open("file", O_WRONLY | O_CREAT | O_DSYNC, 0600));
  if (who == 0) CHECK_EQ(write(file, bytes, sizeof bytes), sizeof bytes);
  OK(close(file));
  Touch_ordered_by_mutex(who);
}

// Ordered only if the store knows their races.

PARALLEL(racy_global, total) { Stir(&total, who); }

PARALLEL(racy_thousands, total) {
  for (int i = 0; i < 200; ++i) Stir(&total, who);
}

static unsigned long* heap;
__attribute__((constructor)) static void AllocateHeap(void) { heap = calloc(64, sizeof *heap); }

PARALLEL(racy_heap, heap[17]) { Stir(&heap[17], who); }

static volatile char trail[kThreads * kRounds];
static volatile int trail_length;

static unsigned long TrailDigest(void) {
  unsigned long digest = 0;
  for (int i = 0; i < trail_length; ++i) Stir(&digest, trail[i]);
  return digest;
}

PARALLEL(racy_append, TrailDigest()) { trail[trail_length++ % sizeof trail] = (char)who; }

static volatile long last_writer;

PARALLEL(racy_check_then_act, total) {
  const long before = last_writer;
  last_writer = who;
  OK(pthread_mutex_lock(&mutex));
  total += (before + 1) * (who + 7) * (before + who * who);
  OK(pthread_mutex_unlock(&mutex));
}

static atomic_ulong tickets;

PARALLEL(racy_atomic_tickets, total) {
  const unsigned long ticket = tickets++;
  OK(pthread_mutex_lock(&mutex));
  total += ticket * ticket * (who + 1);
  OK(pthread_mutex_unlock(&mutex));
}

static char message[32];

PARALLEL(racy_memcpy, total) {
  char copy[sizeof message];
  volatile size_t size = sizeof message;
  memcpy(copy, message, size);
  const long before = copy[0];
  memset(message, (int)who, size);
  OK(pthread_mutex_lock(&mutex));
  total += (before + 1) * (who + 7) * (before + who * who);
  OK(pthread_mutex_unlock(&mutex));
}

// The first thread takes all of the work on one lane, so a recording shows no contention.
static atomic_int jobs_taken, spin_lock;

THREAD(TakeJobs) {
  CHECK_EQ(getrandom(&noise, sizeof noise, 0), sizeof noise);
  while (jobs_taken++ < kThreads * kRounds) {
    Compute();
    if (atomic_exchange(&spin_lock, 1) != 0) {
      while (atomic_fetch_or(&spin_lock, 1) != 0) {
      }
    }
    Stir(&total, (long)argument);
    atomic_store_explicit(&spin_lock, 0, memory_order_release);
  }
  return NULL;
}

SCENARIO(racy_job_queue) {
  Together(kThreads, TakeJobs);
  printf("%lu\n", total);
}

// The guest's own handler opens a guard page that a thread touches in the middle of a step.
static char* guard_pages;
static _Thread_local int round_number;

HANDLER(OpenPage) {
  OK(mprotect(info->si_addr, 4096, PROT_READ | PROT_WRITE));
  OK(pthread_mutex_lock(&mutex));
  Stir(&total, ((char*)info->si_addr - guard_pages) / 4096);
  OK(pthread_mutex_unlock(&mutex));
}

__attribute__((constructor)) static void MapGuardPages(void) {
  guard_pages = MapAnonymous(4096UL * kThreads * kRounds, MAP_PRIVATE);
  OK(mprotect(guard_pages, 4096UL * kThreads * kRounds, PROT_NONE));
  Handle(SIGSEGV, OpenPage, 0);
}

PARALLEL(ordered_by_faults, total) {
  char* page = guard_pages + 4096 * (who * kRounds + round_number++);
  FAILS(getrandom(page, 1, 0), EFAULT);
  Compute();
  *(volatile char*)page = 1;
}
