// Every pthread primitive, as a correct program uses it.
#include <sched.h>
#include <semaphore.h>

#include "integration/guests/scenario.h"

enum { kThreads = 4, kRounds = 200 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t spinlock;
static pthread_barrier_t barrier;
static sem_t semaphore;
static volatile long counter;
static atomic_int stage;

// Loses updates unless the caller keeps other threads out.
static void SlowIncrement(volatile long* value) {
  const long before = *value;
  if (before % 32 == 0) sched_yield();
  *value = before + 1;
}

enum MutexTrait { kRobust = 1, kInheritsPriority = 2, kShared = 4 };

static void InitMutex(pthread_mutex_t* target, int type, int traits) {
  pthread_mutexattr_t attributes;
  OK(pthread_mutexattr_init(&attributes));
  OK(pthread_mutexattr_settype(&attributes, type));
  if (traits & kRobust) OK(pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST));
  if (traits & kShared) OK(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
  if (traits & kInheritsPriority) {
    OK(pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT));
  }
  OK(pthread_mutex_init(target, &attributes));
}

static void CountUnder(pthread_mutex_t* lock, volatile long* value) {
  for (int i = 0; i < kRounds; ++i) {
    OK(pthread_mutex_lock(lock));
    SlowIncrement(value);
    OK(pthread_mutex_unlock(lock));
  }
}

THREAD(CountUnderMutex) {
  CountUnder(&mutex, &counter);
  return NULL;
}

static void CheckExclusion(ThreadBody* body) {
  Together(kThreads, body);
  CHECK_EQ(counter, kThreads * kRounds);
}

THREAD(FindMutexTaken) {
  CHECK_EQ(pthread_mutex_trylock(&mutex), EBUSY);
  struct timespec deadline = After(CLOCK_REALTIME, 5);
  CHECK_EQ(pthread_mutex_timedlock(&mutex, &deadline), ETIMEDOUT);
  deadline = After(CLOCK_MONOTONIC, 5);
  CHECK_EQ(pthread_mutex_clocklock(&mutex, CLOCK_MONOTONIC, &deadline), ETIMEDOUT);
  return NULL;
}

THREAD(LockInTime) {
  const struct timespec deadline = After(CLOCK_REALTIME, kLongMs);
  OK(pthread_mutex_timedlock(&mutex, &deadline));
  OK(pthread_mutex_unlock(&mutex));
  return NULL;
}

static void CheckTimedLocking(void) {
  OK(pthread_mutex_lock(&mutex));
  const pthread_t patient = Spawn(LockInTime, NULL);
  Together(1, FindMutexTaken);
  OK(pthread_mutex_unlock(&mutex));
  Join(patient);
}

SCENARIO(mutex) { CheckExclusion(CountUnderMutex); }
SCENARIO(mutex_timed) { CheckTimedLocking(); }

SCENARIO(mutex_adaptive) {
  InitMutex(&mutex, PTHREAD_MUTEX_ADAPTIVE_NP, 0);
  CheckExclusion(CountUnderMutex);
}

SCENARIO(mutex_priority_inheritance) {
  InitMutex(&mutex, PTHREAD_MUTEX_NORMAL, kInheritsPriority);
  CheckExclusion(CountUnderMutex);
  CheckTimedLocking();
}

SCENARIO(mutex_recursive) {
  InitMutex(&mutex, PTHREAD_MUTEX_RECURSIVE, 0);
  OK(pthread_mutex_lock(&mutex));
  OK(pthread_mutex_trylock(&mutex));
  OK(pthread_mutex_unlock(&mutex));
  Together(1, FindMutexTaken);
  OK(pthread_mutex_unlock(&mutex));
  CheckExclusion(CountUnderMutex);
}

THREAD(UnlockAsStranger) { return (void*)(long)pthread_mutex_unlock(&mutex); }

SCENARIO(mutex_errorcheck) {
  InitMutex(&mutex, PTHREAD_MUTEX_ERRORCHECK, 0);
  OK(pthread_mutex_lock(&mutex));
  CHECK_EQ(pthread_mutex_lock(&mutex), EDEADLK);
  CHECK_EQ(Join(Spawn(UnlockAsStranger, NULL)), EPERM);
  OK(pthread_mutex_unlock(&mutex));
  CHECK_EQ(pthread_mutex_unlock(&mutex), EPERM);
}

THREAD(DieHoldingMutex) {
  OK(pthread_mutex_lock(&mutex));
  stage = 1;
  SleepMs(5);
  return NULL;
}

static void Recover(pthread_mutex_t* lock) {
  CHECK_EQ(pthread_mutex_lock(lock), EOWNERDEAD);
  OK(pthread_mutex_consistent(lock));
  OK(pthread_mutex_unlock(lock));
}

static void CheckRobustness(int traits) {
  InitMutex(&mutex, PTHREAD_MUTEX_NORMAL, traits);
  const pthread_t owner = Spawn(DieHoldingMutex, NULL);
  AWAIT(stage == 1);
  Recover(&mutex);
  Join(owner);
  CheckExclusion(CountUnderMutex);
}

SCENARIO(mutex_robust) { CheckRobustness(kRobust); }
SCENARIO(mutex_robust_priority_inheritance) { CheckRobustness(kRobust | kInheritsPriority); }

THREAD(TakeTurns) {
  for (int i = 0; i < kRounds; ++i) {
    OK(pthread_mutex_lock(&mutex));
    while (counter % kThreads != (long)argument) OK(pthread_cond_wait(&condition, &mutex));
    ++counter;
    OK(pthread_cond_broadcast(&condition));
    OK(pthread_mutex_unlock(&mutex));
  }
  return NULL;
}

SCENARIO(condition_broadcast) { CheckExclusion(TakeTurns); }

THREAD(SignalOnce) {
  OK(pthread_mutex_lock(&mutex));
  stage = 1;
  OK(pthread_mutex_unlock(&mutex));
  OK(pthread_cond_signal(&condition));
  return NULL;
}

SCENARIO(condition_timed) {
  InitMutex(&mutex, PTHREAD_MUTEX_ERRORCHECK, 0);
  OK(pthread_mutex_lock(&mutex));
  struct timespec deadline = After(CLOCK_MONOTONIC, 5);
  CHECK_EQ(pthread_cond_clockwait(&condition, &mutex, CLOCK_MONOTONIC, &deadline), ETIMEDOUT);
  CHECK(Now(CLOCK_MONOTONIC) >= deadline.tv_sec * kSecond + deadline.tv_nsec);
  CHECK_EQ(pthread_cond_timedwait(&condition, &mutex, &(struct timespec){0, 0}), ETIMEDOUT);
  CHECK_EQ(pthread_cond_timedwait(&condition, &mutex, &(struct timespec){0, -1}), EINVAL);
  const pthread_t signaller = Spawn(SignalOnce, NULL);
  deadline = After(CLOCK_REALTIME, kLongMs);
  while (stage == 0) OK(pthread_cond_timedwait(&condition, &mutex, &deadline));
  OK(pthread_mutex_unlock(&mutex));
  Join(signaller);
  OK(pthread_cond_destroy(&condition));
}

THREAD(ReadAndWrite) {
  for (int i = 0; i < kRounds; ++i) {
    OK(pthread_rwlock_rdlock(&rwlock));
    const long seen = counter;
    if (i % 32 == 0) sched_yield();
    CHECK_EQ(counter, seen);
    OK(pthread_rwlock_unlock(&rwlock));
    OK(pthread_rwlock_wrlock(&rwlock));
    SlowIncrement(&counter);
    OK(pthread_rwlock_unlock(&rwlock));
  }
  return NULL;
}

THREAD(FindReadLocked) {
  CHECK_EQ(pthread_rwlock_trywrlock(&rwlock), EBUSY);
  const struct timespec deadline = After(CLOCK_REALTIME, 5);
  CHECK_EQ(pthread_rwlock_timedwrlock(&rwlock, &deadline), ETIMEDOUT);
  OK(pthread_rwlock_tryrdlock(&rwlock));
  OK(pthread_rwlock_unlock(&rwlock));
  return NULL;
}

SCENARIO(rwlock) {
  CheckExclusion(ReadAndWrite);
  OK(pthread_rwlock_rdlock(&rwlock));
  Together(1, FindReadLocked);
  OK(pthread_rwlock_unlock(&rwlock));
}

THREAD(CountUnderSpinlock) {
  for (int i = 0; i < kRounds; ++i) {
    OK(pthread_spin_lock(&spinlock));
    CHECK_EQ(pthread_spin_trylock(&spinlock), EBUSY);
    SlowIncrement(&counter);
    OK(pthread_spin_unlock(&spinlock));
  }
  return NULL;
}

SCENARIO(spinlock) {
  OK(pthread_spin_init(&spinlock, PTHREAD_PROCESS_PRIVATE));
  CheckExclusion(CountUnderSpinlock);
}

THREAD(CountUnderSemaphore) {
  for (int i = 0; i < kRounds; ++i) {
    OK(sem_wait(&semaphore));
    SlowIncrement(&counter);
    OK(sem_post(&semaphore));
  }
  return NULL;
}

SCENARIO(semaphore) {
  OK(sem_init(&semaphore, 0, 1));
  CheckExclusion(CountUnderSemaphore);
  OK(sem_trywait(&semaphore));
  FAILS(sem_trywait(&semaphore), EAGAIN);
  const struct timespec deadline = After(CLOCK_REALTIME, 5);
  FAILS(sem_timedwait(&semaphore, &deadline), ETIMEDOUT);
}

THREAD(MeetEachRound) {
  for (int round = 1; round <= 20; ++round) {
    ++stage;
    const int result = pthread_barrier_wait(&barrier);
    if (result == PTHREAD_BARRIER_SERIAL_THREAD) ++counter;
    CHECK_EQ(stage, round * kThreads);
    pthread_barrier_wait(&barrier);
  }
  return NULL;
}

SCENARIO(barrier) {
  OK(pthread_barrier_init(&barrier, NULL, kThreads));
  Together(kThreads, MeetEachRound);
  CHECK_EQ(counter, 20);
  OK(pthread_barrier_destroy(&barrier));
}

static void InitializeSlowly(void) {
  SleepMs(5);
  ++stage;
}

THREAD(InitializeOnce) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  OK(pthread_once(&once, InitializeSlowly));
  CHECK_EQ(stage, 1);
  return NULL;
}

SCENARIO(once) { Together(kThreads, InitializeOnce); }

static struct Shared {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  pthread_barrier_t barrier;
  sem_t semaphore;
  long counter;
} * shared;

static void InitShared(int traits) {
  shared = MapAnonymous(sizeof *shared, MAP_SHARED);
  InitMutex(&shared->mutex, PTHREAD_MUTEX_NORMAL, kShared | traits);
  pthread_condattr_t condition_attributes;
  OK(pthread_condattr_init(&condition_attributes));
  OK(pthread_condattr_setpshared(&condition_attributes, PTHREAD_PROCESS_SHARED));
  OK(pthread_cond_init(&shared->condition, &condition_attributes));
  pthread_barrierattr_t barrier_attributes;
  OK(pthread_barrierattr_init(&barrier_attributes));
  OK(pthread_barrierattr_setpshared(&barrier_attributes, PTHREAD_PROCESS_SHARED));
  OK(pthread_barrier_init(&shared->barrier, &barrier_attributes, 2));
  OK(sem_init(&shared->semaphore, 1, 0));
}

static void CountAndMeet(void) {
  pthread_barrier_wait(&shared->barrier);
  CountUnder(&shared->mutex, &shared->counter);
  OK(pthread_mutex_lock(&shared->mutex));
  OK(pthread_cond_signal(&shared->condition));
  while (shared->counter < 2L * kRounds) OK(pthread_cond_wait(&shared->condition, &shared->mutex));
  OK(pthread_mutex_unlock(&shared->mutex));
}

SCENARIO(shared_across_fork) {
  InitShared(0);
  const pid_t child = Fork(CountAndMeet);
  CountAndMeet();
  OK(Reap(child));
  CHECK_EQ(shared->counter, 2 * kRounds);
}

static void HoldSharedMutex(void) {
  OK(pthread_mutex_lock(&shared->mutex));
  OK(sem_post(&shared->semaphore));
  pause();
}

SCENARIO(robust_owner_killed) {
  InitShared(kRobust);
  const pid_t child = Fork(HoldSharedMutex);
  OK(sem_wait(&shared->semaphore));
  OK(kill(child, SIGKILL));
  Recover(&shared->mutex);
  CHECK_EQ(Reap(child), -SIGKILL);
}

static void Unlock(void* lock) {
  OK(pthread_mutex_unlock(lock));
  ++counter;
}

static int idle_pipe[2];
enum Blocking { kInCondition, kInRead, kInSleep, kInSemaphore, kInTestCancel, kBlockingWays };

static void Block(enum Blocking way) {
  if (way == kInCondition) OK(pthread_cond_wait(&condition, &mutex));
  if (way == kInRead) GetByte(idle_pipe[0]);
  if (way == kInSleep) SleepMs(kLongMs);
  if (way == kInSemaphore) OK(sem_wait(&semaphore));
  pthread_testcancel();
  sched_yield();
}

THREAD(BlockUntilCancelled) {
  OK(pthread_mutex_lock(&mutex));
  pthread_cleanup_push(Unlock, &mutex);
  for (;;) Block((long)argument);
  pthread_cleanup_pop(0);
  return NULL;
}

SCENARIO(cancel_deferred) {
  InitMutex(&mutex, PTHREAD_MUTEX_ERRORCHECK, 0);
  OK(pipe(idle_pipe));
  OK(sem_init(&semaphore, 0, 0));
  for (long way = 0; way < kBlockingWays; ++way) {
    const pthread_t thread = Spawn(BlockUntilCancelled, (void*)way);
    SleepMs(3);
    OK(pthread_cancel(thread));
    CHECK_EQ(Join(thread), PTHREAD_CANCELED);
    CHECK_EQ(counter, way + 1);
  }
}

THREAD(SpinUntilCancelled) {
  OK(pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL));
  stage = 1;
  AWAIT(stage == 2);
  counter = 1;
  OK(pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL));
  OK(pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL));
  for (;;) ++counter;
  return NULL;
}

SCENARIO(cancel_while_disabled) {
  const pthread_t thread = Spawn(SpinUntilCancelled, NULL);
  AWAIT(stage == 1);
  OK(pthread_cancel(thread));
  SleepMs(3);
  stage = 2;
  CHECK_EQ(Join(thread), PTHREAD_CANCELED);
  CHECK_EQ(counter, 1);
}

SCENARIO(cancel_asynchronous) {
  const pthread_t thread = Spawn(SpinUntilCancelled, NULL);
  AWAIT(stage == 1);
  stage = 2;
  AWAIT(counter > 1);
  OK(pthread_cancel(thread));
  CHECK_EQ(Join(thread), PTHREAD_CANCELED);
}

THREAD(Post) {
  OK(sem_post(&semaphore));
  return NULL;
}

SCENARIO(detach) {
  OK(sem_init(&semaphore, 0, 0));
  for (int i = 0; i < 100; ++i) {
    OK(pthread_detach(Spawn(Post, NULL)));
    OK(sem_wait(&semaphore));
  }
}

THREAD(ExitWhenPosted) {
  OK(sem_wait(&semaphore));
  pthread_exit(argument);
}

SCENARIO(join_timed) {
  OK(sem_init(&semaphore, 0, 0));
  const pthread_t thread = Spawn(ExitWhenPosted, (void*)42);
  CHECK_EQ(pthread_tryjoin_np(thread, NULL), EBUSY);
  const struct timespec deadline = After(CLOCK_REALTIME, 5);
  CHECK_EQ(pthread_timedjoin_np(thread, NULL, &deadline), ETIMEDOUT);
  OK(sem_post(&semaphore));
  CHECK_EQ(Join(thread), 42);
}

THREAD(OutliveMain) {
  CHECK_EQ(Join((pthread_t)argument), 7);
  CheckExclusion(CountUnderMutex);
  puts("ok");
  return NULL;
}

SCENARIO(main_exits_first) {
  Spawn(OutliveMain, (void*)pthread_self());
  pthread_exit((void*)7);
}

THREAD(ExitProcess) { Pass(); }

SCENARIO(exit_from_a_thread) {
  OK(sem_init(&semaphore, 0, 0));
  const pthread_t blocked = Spawn(ExitWhenPosted, NULL);
  Spawn(ExitProcess, NULL);
  Join(blocked);
  CHECK(false);
}

THREAD(MeetOnce) {
  pthread_barrier_wait(&barrier);
  return argument;
}

SCENARIO(two_thousand_threads) {
  enum { kMany = 2000 };
  static pthread_t threads[kMany];
  pthread_attr_t attributes;
  OK(pthread_attr_init(&attributes));
  OK(pthread_attr_setstacksize(&attributes, 64 << 10));
  OK(pthread_barrier_init(&barrier, NULL, kMany));
  for (long i = 0; i < kMany; ++i) OK(pthread_create(&threads[i], &attributes, MeetOnce, (void*)i));
  for (long i = 0; i < kMany; ++i) CHECK_EQ(Join(threads[i]), i);
}
