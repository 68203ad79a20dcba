// Programs for the search: each has a bug that needs a certain schedule, or is its repaired twin.
#include <sched.h>
#include <sys/random.h>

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

// It also needs every run to start without the file.
SCENARIO(writes_a_file) {
  Together(2, Sign);
  Require(open("made", O_CREAT | O_EXCL | O_WRONLY, 0600) >= 0);
  Require(unlink("precious") == 0);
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
