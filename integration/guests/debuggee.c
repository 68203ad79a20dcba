// Programs to look at in gdb. The tests name its functions and variables.
#pragma GCC optimize("O0")

#include "scenario.h"

static int value = 42;
static int* volatile pointer = &value;
static volatile long counter;
static volatile long early;
_Thread_local int own = 5;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int Square(int x) {
  int result = x * x;
  return result;
}

static int Sum(int n) {
  int total = 0;
  for (int i = 1; i <= n; ++i) total += Square(i);
  return total;
}

__attribute__((used)) static long Bump(const char* text) {
  puts(text);
  return counter += 1000;
}

static void Spoil(void) { pointer = NULL; }

THREAD(Spoiler) {
  OK(pthread_setname_np(pthread_self(), "spoiler<&\"\xff"));
  own = 7;
  SleepMs(5);
  Spoil();
  SleepMs(kLongMs);
  return NULL;
}

THREAD(Reader) {
  OK(pthread_setname_np(pthread_self(), "reader"));
  own = 9;
  for (;;) {
    counter += *pointer;
    SleepMs(1);
  }
  return NULL;
}

SCENARIO(crash) {
  Spawn(Spoiler, NULL);
  Join(Spawn(Reader, NULL));
}

THREAD(Adder) {
  for (int i = 0; i < 3; ++i) {
    OK(pthread_mutex_lock(&lock));
    counter += Sum(3);
    OK(pthread_mutex_unlock(&lock));
    sched_yield();
  }
  return NULL;
}

static void Done(void) { printf("counter %ld\n", counter); }

SCENARIO(adders) {
  Together(3, Adder);
  Done();
}

// One stretch, far too long to step through or to watch.
SCENARIO(loop) {
  early = 1;
  for (long i = 0; i < 30000000; ++i) counter = i;
  Done();
}

SCENARIO(busy) {
  puts("busy");
  for (long i = 0; i < 1500000000; ++i) counter = i;
}

static char buffer[100000];

// The kernel and a string instruction write to watched memory.
SCENARIO(writes) {
  int ends[2];
  OK(pipe(ends));
  PutByte(ends[1], 'k');
  CHECK_EQ(read(ends[0], &buffer[50001], 1), 1);
  memset(buffer, 'm', sizeof buffer);
  Done();
}

static volatile long* shared;
static long* unforked;

static void Child(void) {
  for (int i = 0; i < 3; ++i) {
    ++*shared;
    SleepMs(1);
  }
}

// Memory that a plain fork would not copy.
SCENARIO(memory) {
  shared = MapAnonymous(4096, MAP_SHARED);
  unforked = MapAnonymous(8192, MAP_PRIVATE);
  OK(madvise(unforked, 4096, MADV_DONTFORK));
  OK(madvise(unforked + 512, 4096, MADV_WIPEONFORK));
  unforked[0] = 11;
  unforked[512] = 12;
  const pid_t child = Fork(Child);
  Sum(1);
  CHECK_EQ(Reap(child), 0);
  counter = *shared + unforked[0] + unforked[512];
  Done();
}

static void Crunch(void) {
  for (counter = 0; Now(CLOCK_PROCESS_CPUTIME_ID) < 1200 * kMillisecond; ++counter) {
    *shared += Sum(200000) & 1023;
    SleepMs(0);
  }
}

// Two processes that take seconds to replay.
SCENARIO(lengthy) {
  shared = MapAnonymous(4096, MAP_SHARED);
  early = 1;
  const pid_t child = Fork(Crunch);
  Crunch();
  CHECK_EQ(Reap(child), 0);
  counter += *shared;
  Done();
}

HANDLER(OnSignal) { counter = number; }

SCENARIO(signal) {
  Handle(SIGUSR1, OnSignal, 0);
  raise(SIGUSR1);
  Done();
  exit(3);
}
