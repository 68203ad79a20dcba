// Pairs of programs: NAME_racy has a data race, and NAME_clean is the same without it.
#include <linux/futex.h>
#include <semaphore.h>
#include <sys/socket.h>

#include "scenario.h"
#include "x86_64/loops.h"

static bool clean;

#define TWINS(name)                         \
  static void Twins_##name(void);           \
  SCENARIO(name##_racy) { Twins_##name(); } \
  SCENARIO(name##_clean) {                  \
    clean = true;                           \
    Twins_##name();                         \
  }                                         \
  static void Twins_##name(void)

#define BODY(name) __attribute__((noinline)) static void name(__attribute__((unused)) long me)

// Runs `body(0)` and `body(1)` in two threads.
static void (*pair_body)(long);
static void* RunBody(void* me) {
  pair_body((long)me);
  usleep(2000);  // Both are alive at once, so neither inherits the other's stack.
  return NULL;
}
static void Pair(void (*body)(long)) {
  pthread_t threads[2];
  pair_body = body;
  for (long i = 0; i < 2; ++i) OK(pthread_create(&threads[i], NULL, RunBody, (void*)i));
  for (long i = 0; i < 2; ++i) OK(pthread_join(threads[i], NULL));
}

// Lets the other thread go first, without ordering anything.
static void Lag(void) { usleep(1000); }

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t other_mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile long counter;
static volatile long* volatile pointer;

static void AddUnder(pthread_mutex_t* lock, volatile long* number) {
  if (lock != NULL) OK(pthread_mutex_lock(lock));
  ++*number;
  if (lock != NULL) OK(pthread_mutex_unlock(lock));
}

BODY(AddToCounter) {
  for (int i = 0; i < 1000; ++i) AddUnder(clean ? &mutex : NULL, &counter);
}
TWINS(global) { Pair(AddToCounter); }

BODY(AddUnderEither) { AddUnder(clean || me == 0 ? &mutex : &other_mutex, &counter); }
TWINS(wrong_lock) { Pair(AddUnderEither); }

BODY(AddAtPointer) { AddUnder(clean ? &mutex : NULL, pointer); }
TWINS(heap) {
  pointer = (long*)calloc(10, sizeof(long)) + 3;
  Pair(AddAtPointer);
}
TWINS(stack) {
  volatile long local = 0;
  pointer = &local;
  Pair(AddAtPointer);
  pointer = NULL;
}

static volatile char bytes[8];
BODY(WriteByte) { bytes[clean ? me : 0] = 1; }
TWINS(adjacent_bytes) { Pair(WriteByte); }

static char text[256];
static volatile size_t text_size = 99;
BODY(FillText) { memset(text + (clean ? 99 : 98) * me, 'a', text_size); }
TWINS(memset) { Pair(FillText); }

// The C library reads past the end of a string, but the program does not.
BODY(MeasureText) {
  if (me == 0) {
    const char* volatile start = text;
    counter = strlen(start);
  } else {
    ((volatile char*)text)[clean ? 21 : 4] = 'x';
  }
}
TWINS(strlen) {
  strcpy(text, "twenty letters long.");
  Pair(MeasureText);
}

static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
BODY(AddUnderRwlock) {
  OK(clean ? pthread_rwlock_wrlock(&rwlock) : pthread_rwlock_rdlock(&rwlock));
  ++counter;
  OK(pthread_rwlock_unlock(&rwlock));
}
TWINS(rwlock) { Pair(AddUnderRwlock); }

static pthread_cond_t cond = PTHREAD_COND_INITIALIZER;
static bool ready;
BODY(Produce) {
  if (me == 1 && clean) counter = 1;
  OK(pthread_mutex_lock(&mutex));
  if (me == 1) ready = true;
  while (!ready) OK(pthread_cond_wait(&cond, &mutex));
  OK(pthread_cond_signal(&cond));
  OK(pthread_mutex_unlock(&mutex));
  if (me == 0 || !clean) ++counter;
}
TWINS(condition) { Pair(Produce); }

static pthread_barrier_t barrier;
static volatile long cells[2], seen[2];
BODY(ExchangeCells) {
  for (int round = 0; round < 3; ++round) {
    cells[me] = round;
    pthread_barrier_wait(&barrier);
    Lag();
    seen[me] = cells[1 - me];
    if (clean) pthread_barrier_wait(&barrier);
  }
}
TWINS(barrier) {
  OK(pthread_barrier_init(&barrier, NULL, 2));
  Pair(ExchangeCells);
}

static sem_t semaphore;
BODY(AddUnderSemaphore) {
  OK(sem_wait(&semaphore));
  ++counter;
  Lag();
  if (clean) OK(sem_post(&semaphore));
}
TWINS(semaphore) {
  OK(sem_init(&semaphore, 0, clean ? 1 : 2));
  Pair(AddUnderSemaphore);
}

static atomic_int word;
BODY(AddUnderFutex) {
  while (atomic_exchange(&word, 1) != 0) syscall(SYS_futex, &word, FUTEX_WAIT, 1, NULL);
  Lag();
  if (clean) ++counter;
  atomic_store_explicit(&word, 0, memory_order_release);
  syscall(SYS_futex, &word, FUTEX_WAKE, 1);
  if (!clean) Lag(), ++counter;
}
TWINS(futex_lock) { Pair(AddUnderFutex); }

// Counting orders nothing.
BODY(CountAtomically) {
  atomic_fetch_add_explicit(&word, 1, memory_order_relaxed);
  if (!clean) ++counter;
  atomic_fetch_add_explicit(&word, 1, memory_order_relaxed);
}
TWINS(atomic_counter) { Pair(CountAtomically); }

BODY(HandOff) {
  if (me == 0) {
    while (!atomic_load_explicit(&word, memory_order_acquire)) sched_yield();
    ++counter;
    return;
  }
  if (clean) counter = 1;
  atomic_store_explicit(&word, 1, memory_order_release);
  if (!clean) counter = 1;
}
TWINS(flag) { Pair(HandOff); }

// A barrier as OpenMP runtimes have it. The first futex call on the generation comes after the
// waiter's load and the releaser's store.
static atomic_int generation;
BODY(MeetAtFutex) {
  if (me == 0) {
    for (int tries = 0; tries < 3; ++tries) {
      if (atomic_load_explicit(&generation, memory_order_acquire) != 0) break;
      syscall(SYS_futex, &generation, FUTEX_WAIT, 0, NULL);
    }
    cells[0] = cells[1];
    return;
  }
  Lag();
  if (clean) cells[1] = 1;
  atomic_store_explicit(&generation, 1, memory_order_release);
  syscall(SYS_futex, &generation, FUTEX_WAKE, 1);
  if (!clean) cells[1] = 1;
}
TWINS(futex_barrier) { Pair(MeetAtFutex); }

BODY(SpinForLong) {
  if (me == 0) {
    for (long tries = 0; tries < 1L << 40; ++tries) {
      if (atomic_load_explicit(&word, memory_order_acquire) != 0) break;
      Pause();
    }
    ++counter;
    return;
  }
  HandOff(me);
}
TWINS(counted_spin) { Pair(SpinForLong); }

// It is the last store of one instruction that releases.
static volatile int steps = 3;
BODY(ReportProgress) {
  if (me == 0) {
    Lag();
    while (atomic_load_explicit(&word, memory_order_acquire) != 3) sched_yield();
    ++counter;
    return;
  }
  for (int step = 1; step <= steps; ++step) {
    counter = step;
    atomic_store_explicit(&word, step, memory_order_release);
  }
  if (!clean) counter = 0;
}
TWINS(progress) { Pair(ReportProgress); }

// Most of these reads repeat earlier ones.
static volatile char table[4096];
BODY(SumTable) {
  if (me == 1) Lag(), table[clean ? 4001 : 4000] = 1;
  for (int i = 0; me == 0 && i < 100000; ++i) seen[0] += table[i % 4000];
  if (me == 0) seen[0] += table[4000];
}
TWINS(busy_page) { Pair(SumTable); }

static int ends[2];
BODY(PassByte) {
  char byte = 0;
  if (me == 0) MUST(read(ends[0], &byte, 1));
  if (me == 0 || clean) ++counter;
  if (me == 1) MUST(write(ends[1], &byte, 1));
  if (me == 1 && !clean) ++counter;
}
TWINS(pipe) {
  MUST(pipe(ends));
  Pair(PassByte);
}
TWINS(socket_pair) {
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
  Pair(PassByte);
}

static pthread_once_t once = PTHREAD_ONCE_INIT;
static void SetCounter(void) { counter = 7; }
BODY(InitializeLazily) {
  if (clean) OK(pthread_once(&once, SetCounter));
  if (counter == 0) SetCounter();
}
TWINS(lazy_start) { Pair(InitializeLazily); }

BODY(UseOrFree) {
  if (me == 0) {
    pointer[1] = 1;
  } else if (!clean) {
    Lag(), free((void*)pointer);
  }
}
TWINS(free) {
  pointer = malloc(64);
  Pair(UseOrFree);
}

// Ended threads leave their stacks, thread-local data and heap blocks to later ones.
static _Thread_local volatile long own;
static void* UseOwnMemory(void* unused) {
  volatile long* volatile block = malloc(64);
  volatile long local = 1;
  volatile long* volatile address = &local;
  *block = ++own + *address;
  free((void*)block);
  printf("%s", text);
  if (!clean) ++counter;
  return unused;
}
TWINS(reuse) {
  for (int i = 0; i < 20; ++i) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, UseOwnMemory, NULL));
    OK(pthread_detach(thread));
    if (i % 2 == 1) Lag();
  }
  usleep(20000);
}

static void* AddOnce(void* unused) {
  ++counter;
  return unused;
}
TWINS(join) {
  pthread_t thread;
  OK(pthread_create(&thread, NULL, AddOnce, NULL));
  if (!clean) Lag(), ++counter;
  OK(pthread_join(thread, NULL));
  ++counter;
}

// ThreadSanitizer does not see this one.
TWINS(processes) {
  struct {
    pthread_mutex_t lock;
    long number;
  }* shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_mutexattr_t attributes;
  OK(pthread_mutexattr_init(&attributes));
  OK(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
  OK(pthread_mutex_init(&shared->lock, &attributes));
  const pid_t child = MUST(fork());
  ++counter;  // Each has its own.
  AddUnder(clean ? &shared->lock : NULL, &shared->number);
  if (child == 0) _exit(0);
  MUST(waitpid(child, NULL, 0));
  AddUnder(NULL, &shared->number);
}
