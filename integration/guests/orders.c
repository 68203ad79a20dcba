// Programs for the search: each has a bug that needs a certain schedule, or is its repaired twin.
#include <sched.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "integration/guests/scenario.h"

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t second = PTHREAD_MUTEX_INITIALIZER;
static int balance;

static void Require(bool condition) {
  if (!condition) abort();
}

THREAD(Sign) {
  for (int i = 0; i < 4; ++i) {
    OK(pthread_mutex_lock(&first));
    putchar('a' + (int)(long)argument);
    OK(pthread_mutex_unlock(&first));
  }
  return NULL;
}

SCENARIO(signatures) { Together(3, Sign); }

THREAD(DepositInTwoSteps) {
  OK(pthread_mutex_lock(&first));
  const int seen = balance;
  OK(pthread_mutex_unlock(&first));
  OK(pthread_mutex_lock(&first));  // The gap.
  balance = seen + 1;
  OK(pthread_mutex_unlock(&first));
  return NULL;
}

SCENARIO(lost_deposit) {
  Together(3, DepositInTwoSteps);
  Require(balance == 3);
}

SCENARIO(lost_deposit_status) {
  Together(3, DepositInTwoSteps);
  if (balance != 3) exit(3);
}

SCENARIO(fails_by_default) {
  Together(3, DepositInTwoSteps);
  Require(balance != 3);
}

SCENARIO(fails_always) {
  Together(3, DepositInTwoSteps);
  Require(balance > 3);
}

SCENARIO(never_ends) {
  Together(2, DepositInTwoSteps);
  while (balance != 2) sched_yield();
}

static void Idle(void) {
  for (;;) pause();
}

// It needs every run to find none of what the last one has left behind.
SCENARIO(leaves_a_mess) {
  const int log = MUST(open("log", O_CREAT | O_EXCL | O_WRONLY, 0600));
  Together(2, Sign);
  FAILS(wait(NULL), ECHILD);
  Fork(Idle);
  PutByte(log, 'x');
  Require(strcmp(Slurp("log"), "x") == 0 && strcmp(Slurp("precious"), "data") == 0);
  PutByte(MUST(open("precious", O_WRONLY | O_APPEND)), '!');
  OK(mkdir("made", 0700));
  OK(rename("precious", "made/moved"));
  OK(rmdir("empty"));
  MUST(creat("empty", 0600));
  OK(close(STDIN_FILENO));
  OK(chdir("made"));
}

SCENARIO(reads_input) {
  Together(3, DepositInTwoSteps);
  Require(getchar() == 'x');
  Require(getchar() == EOF);
}

SCENARIO(rolls_dice) {
  unsigned char roll[8];
  CHECK_EQ(getrandom(roll, sizeof roll, 0), sizeof roll);
  for (size_t i = 0; i < sizeof roll; ++i) Together(1 + roll[i] % 4, DepositInTwoSteps);
}

SCENARIO(hoards) {
  enum { kPiece = 1 << 20, kMostPieces = 512 };
  for (int i = 0; i < kMostPieces; ++i) {
    void* volatile piece = malloc(kPiece);
    memset(piece, 1, kPiece);
  }
  for (;;) pause();
}

THREAD(LockBoth) {
  OK(pthread_mutex_lock(argument == NULL ? &first : &second));
  OK(pthread_mutex_lock(argument == NULL ? &second : &first));
  OK(pthread_mutex_unlock(&first));
  OK(pthread_mutex_unlock(&second));
  return NULL;
}

SCENARIO(lock_inversion) { Together(2, LockBoth); }

THREAD(SleepOrSet) {
  if (argument != NULL) sleep(2);
  OK(pthread_mutex_lock(&first));
  Require(balance++ == (long)argument);
  OK(pthread_mutex_unlock(&first));
  return NULL;
}

SCENARIO(sleeps_to_wait) { Together(2, SleepOrSet); }

static volatile int low, high;

THREAD(SetOrCheckPair) {
  if (argument == NULL) {
    low = 1;
    high = 1;
  } else {
    Require(high >= low || high == 1);
  }
  return NULL;
}

SCENARIO(torn_pair) { Together(2, SetOrCheckPair); }

static atomic_int spin_lock;

THREAD(DepositWithCare) {
  usleep(1000);
  while (atomic_exchange(&spin_lock, 1) != 0) {
  }
  int* copy = malloc(sizeof *copy);
  *copy = balance;
  sched_yield();
  balance = *copy + 1;
  printf("%d\n", balance);
  free(copy);
  spin_lock = 0;
  pthread_exit(NULL);
}

SCENARIO(careful_deposit) {
  Together(3, DepositWithCare);
  Require(balance == 3);
}

// The holder has no point between taking the lock and releasing it.
THREAD(HoldOrGiveUp) {
  const struct timespec soon = After(CLOCK_REALTIME, 1);
  Require((argument == NULL ? pthread_mutex_lock(&first)
                            : pthread_mutex_timedlock(&first, &soon)) == 0);
  OK(pthread_mutex_unlock(&first));
  return NULL;
}

SCENARIO(gives_up) { Together(2, HoldOrGiveUp); }

THREAD(CountOften) {
  for (int i = 0; i < 50000; ++i) *(volatile int*)&balance += 1;
  return NULL;
}

SCENARIO(counts_often) {
  Together(2, CountOften);
  Require(balance == 100000);
}

// Threads that meet only in the kernel.

THREAD(MakeFolderIfAbsent) {
  if (access("folder", F_OK) != 0) Require(mkdir("folder", 0700) == 0);
  return NULL;
}

SCENARIO(checks_then_makes) { Together(2, MakeFolderIfAbsent); }

static int ends[2];
static volatile int published;

THREAD(WakeTooSoonOrRead) {
  if (argument == NULL) {
    GetByte(ends[0]);
    Require(published == 1);
  } else {
    PutByte(ends[1], 'x');
    published = 1;
  }
  return NULL;
}

SCENARIO(wakes_too_soon) {
  OK(pipe(ends));
  Together(2, WakeTooSoonOrRead);
}

static volatile int* shared_count;
static void CountUnguarded(void) { *shared_count = *shared_count + 1; }

SCENARIO(children_race) {
  shared_count = MapAnonymous(sizeof *shared_count, MAP_SHARED);
  const pid_t children[] = {Fork(CountUnguarded), Fork(CountUnguarded)};
  Require(Reap(children[0]) == 0 && Reap(children[1]) == 0 && *shared_count == 2);
}

// A barrier for two threads, made of two flags. It is an error to raise one that is up.
static bool up[2];
static pthread_cond_t raised = PTHREAD_COND_INITIALIZER;

static void Raise(long flag) {
  OK(pthread_mutex_lock(&first));
  Require(!up[flag]);
  up[flag] = true;
  OK(pthread_cond_broadcast(&raised));
  OK(pthread_mutex_unlock(&first));
}

static void Lower(long flag) {
  OK(pthread_mutex_lock(&first));
  while (!up[flag]) OK(pthread_cond_wait(&raised, &first));
  up[flag] = false;
  OK(pthread_mutex_unlock(&first));
}

static bool both_raise_first;

THREAD(MeetForEver) {
  for (const long own = (long)argument;;) {
    if (own == 0 || both_raise_first) Raise(own);
    Lower(1 - own);
    if (own == 1 && !both_raise_first) Raise(own);
  }
  return NULL;
}

SCENARIO(right_barrier) { Together(2, MeetForEver); }

SCENARIO(wrong_barrier) {
  both_raise_first = true;
  Together(2, MeetForEver);
}
