// Programs whose output depends on the schedule and on nothing else.
#include <sched.h>

#include "integration/guests/scenario.h"

enum { kThreads = 4 };
static pthread_barrier_t start;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned long total;

static void Race(ThreadBody* body) {
  OK(pthread_barrier_init(&start, NULL, kThreads));
  Together(kThreads, body);
  printf("%lu\n", total);
}

// The result depends on the order of all calls.
static void Stir(volatile unsigned long* value, long who) { *value = *value * 31 + who + 1; }

THREAD(Increment) {
  pthread_barrier_wait(&start);
  for (int i = 0; i < 2000000; ++i) ++total;
  return NULL;
}

SCENARIO(lost_updates) { Race(Increment); }

// Runs for longer than a kernel time slice without reaching a point.
THREAD(StirForLong) {
  for (int i = 0; i < 20000000; ++i) Stir(&total, (long)argument);
  return NULL;
}

SCENARIO(long_computation) { Race(StirForLong); }

THREAD(StirUnderLock) {
  pthread_barrier_wait(&start);
  for (int i = 0; i < 5000; ++i) {
    OK(pthread_mutex_lock(&mutex));
    Stir(&total, (long)argument);
    OK(pthread_mutex_unlock(&mutex));
  }
  return NULL;
}

SCENARIO(lock_order) { Race(StirUnderLock); }

THREAD(StirAndYield) {
  for (int i = 0; i < 50; ++i, sched_yield()) Stir(&total, (long)argument);
  return NULL;
}

SCENARIO(with_yields) { Race(StirAndYield); }

THREAD(StirAndSleep) {
  for (int i = 0; i < 10; ++i, usleep(100 + 50 * (long)argument)) Stir(&total, (long)argument);
  return NULL;
}

SCENARIO(with_sleeps) { Race(StirAndSleep); }

THREAD(PrintLines) {
  pthread_barrier_wait(&start);
  for (int i = 0; i < 10; ++i) printf("thread %ld\n", (long)argument);
  return NULL;
}

SCENARIO(printing) { Race(PrintLines); }

SCENARIO(across_fork) {
  volatile unsigned long* shared = MapAnonymous(4096, MAP_SHARED);
  pid_t children[3];
  for (int who = 0; who < 3; ++who) {
    if ((children[who] = MUST(fork())) != 0) continue;
    for (int i = 0; i < 500000; ++i) Stir(shared, who);
    _exit(0);
  }
  for (int who = 0; who < 3; ++who) {
    Stir(shared, 3);
    OK(Reap(children[who]));
  }
  printf("%lu\n", *shared);
}
