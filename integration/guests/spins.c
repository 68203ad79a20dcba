// Loops that wait for another thread without blocking. Each prints how often it went round, which
// varies natively and must come out the same in a replay.
#include <linux/futex.h>
#include <sched.h>

#include "integration/guests/scenario.h"
#include "integration/guests/x86_64/loops.h"

static volatile int stop;
static volatile long counter, observed;

THREAD(StopSoon) {
  SleepMs(5);
  observed = counter;
  stop = 1;
  return NULL;
}

#define SPIN(name)                                            \
  static long Spin_##name(void);                              \
  SCENARIO(name) {                                            \
    const pthread_t stopper = Spawn(StopSoon, NULL);          \
    const long rounds = Spin_##name();                        \
    Join(stopper);                                            \
    printf("%ld rounds, stopped at %ld\n", rounds, observed); \
  }                                                           \
  static long Spin_##name(void)

#define ROUNDS_OF(step)           \
  long rounds = 0;                \
  for (; !stop; ++rounds) (step); \
  return rounds

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

SPIN(pause) { ROUNDS_OF(Pause()); }
SPIN(sched_yield) { ROUNDS_OF(sched_yield()); }
SPIN(clock_polling) { ROUNDS_OF(Now(CLOCK_MONOTONIC)); }
SPIN(cheap_syscall) { ROUNDS_OF(getppid()); }
SPIN(lock_and_unlock) { ROUNDS_OF(OK(pthread_mutex_lock(&mutex) || pthread_mutex_unlock(&mutex))); }
SPIN(counter_in_register) { ROUNDS_OF((void)0); }

SPIN(counter_in_memory) {
  CountInMemoryUntil(&stop, &counter);
  return counter;
}

// The inner loop's registers repeat in every round of the outer one.
SPIN(nested) { return CountInNestedLoopsUntil(&stop, &counter); }

// No state tells this loop's rounds apart, so only the time that it took varies.
SPIN(bare_flag) {
  const int64_t start = Now(CLOCK_MONOTONIC);
  while (!stop) continue;
  return Now(CLOCK_MONOTONIC) - start;
}

SCENARIO(clock_until_deadline) {
  const int64_t end = Now(CLOCK_MONOTONIC) + 5L * kMillisecond;
  while (Now(CLOCK_MONOTONIC) < end) ++counter;
  printf("%ld rounds\n", counter);
}

static atomic_int turn;

// Neither thread ever blocks or sleeps, and each needs the other.
THREAD(SpinForTurns) {
  long rounds = 0;
  for (int i = 0; i < 10; ++i, ++turn) {
    while (turn % 2 != (long)argument) ++rounds;
  }
  counter += rounds;
  return NULL;
}

SCENARIO(taking_turns) {
  Together(2, SpinForTurns);
  printf("%ld rounds\n", counter);
}

THREAD(WakeEachOther) {
  const int self = (int)(long)argument;
  for (bool last = false; !last; ++counter) {
    while (turn != self) syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !self, NULL);
    last = stop;
    turn = !self;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
  }
  return NULL;
}

HANDLER(Stop) { stop = 1; }

SCENARIO(futex_livelock) {
  Handle(SIGALRM, Stop, 0);
  Every(ITIMER_REAL, 10);
  Together(2, WakeEachOther);
  Every(ITIMER_REAL, 0);
  printf("%ld rounds\n", counter);
}

SCENARIO(across_fork) {
  volatile int* flag = MapAnonymous(4096, MAP_SHARED);
  const pid_t child = MUST(fork());
  if (child == 0) {
    SleepMs(5);
    *flag = 1;
    _exit(0);
  }
  CountInMemoryUntil(flag, &counter);
  OK(Reap(child));
  printf("%ld rounds\n", counter);
}
