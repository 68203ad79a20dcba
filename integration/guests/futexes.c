// The futex system call, used directly.
#include <limits.h>
#include <linux/futex.h>

#include "integration/guests/scenario.h"

static atomic_int first, second, woken;

static long Futex(atomic_int* word, int operation, int value, const void* timeout_or_count,
                  atomic_int* other, unsigned last) {
  return syscall(SYS_futex, word, operation, value, timeout_or_count, other, last);
}

static long Wake(atomic_int* word, int count) {
  return MUST(Futex(word, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0));
}

// Requeueing a word onto itself counts its waiters and wakes none.
static void AwaitWaiters(atomic_int* word, int count) {
  AWAIT(MUST(Futex(word, FUTEX_REQUEUE_PRIVATE, 0, (void*)INT_MAX, word, 0)) == count);
}

THREAD(WaitOn) {
  OK(Futex(argument, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0));
  ++woken;
  return NULL;
}

SCENARIO(errors) {
  FAILS(Futex(&first, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0), EAGAIN);
  FAILS(Futex((atomic_int*)((char*)&first + 1), FUTEX_WAIT, 0, NULL, NULL, 0), EINVAL);
  FAILS(Futex(NULL, FUTEX_WAIT, 0, NULL, NULL, 0), EFAULT);
  FAILS(Futex(&first, FUTEX_WAIT, 0, &(struct timespec){0, kSecond}, NULL, 0), EINVAL);
  FAILS(Futex(&first, FUTEX_WAIT_BITSET, 0, NULL, NULL, 0), EINVAL);
  FAILS(Futex(&first, 99, 0, NULL, NULL, 0), ENOSYS);
  CHECK_EQ(Wake(&first, 1), 0);
}

SCENARIO(timeouts) {
  const int64_t start = Now(CLOCK_MONOTONIC);
  struct timespec timeout = Ms(5);
  FAILS(Futex(&first, FUTEX_WAIT_PRIVATE, 0, &timeout, NULL, 0), ETIMEDOUT);
  CHECK(Now(CLOCK_MONOTONIC) - start >= 5L * kMillisecond);
  timeout = After(CLOCK_MONOTONIC, 5);
  FAILS(Futex(&first, FUTEX_WAIT_BITSET, 0, &timeout, NULL, ~0U), ETIMEDOUT);
  timeout = After(CLOCK_REALTIME, 5);
  FAILS(Futex(&first, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 0, &timeout, NULL, ~0U), ETIMEDOUT);
}

SCENARIO(requeue) {
  pthread_t waiters[4];
  for (int i = 0; i < 4; ++i) waiters[i] = Spawn(WaitOn, &first);
  AwaitWaiters(&first, 4);
  FAILS(Futex(&first, FUTEX_CMP_REQUEUE_PRIVATE, 1, (void*)2, &second, 9), EAGAIN);
  CHECK_EQ(Futex(&first, FUTEX_CMP_REQUEUE_PRIVATE, 1, (void*)2, &second, 0), 3);
  AWAIT(woken == 1);
  CHECK_EQ(Wake(&first, INT_MAX), 1);
  CHECK_EQ(Wake(&second, 1), 1);
  CHECK_EQ(Wake(&second, INT_MAX), 1);
  for (int i = 0; i < 4; ++i) Join(waiters[i]);
}

SCENARIO(wake_op) {
  const pthread_t waiters[] = {Spawn(WaitOn, &first), Spawn(WaitOn, &second)};
  AwaitWaiters(&first, 1);
  AwaitWaiters(&second, 1);
  const unsigned add_5_wake_if_was_5 = FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 5);
  for (int i = 0; i < 2; ++i) {
    CHECK_EQ(Futex(&first, FUTEX_WAKE_OP_PRIVATE, 1, (void*)1, &second, add_5_wake_if_was_5), 1);
    Join(waiters[i]);
  }
  CHECK_EQ(second, 10);
}

THREAD(WaitForBits) {
  OK(Futex(&first, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, NULL, (long)argument));
  return NULL;
}

SCENARIO(bitset) {
  const pthread_t low = Spawn(WaitForBits, (void*)1), high = Spawn(WaitForBits, (void*)2);
  AwaitWaiters(&first, 2);
  CHECK_EQ(Futex(&first, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL, NULL, 4), 0);
  CHECK_EQ(Futex(&first, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL, NULL, 6), 1);
  Join(high);
  CHECK_EQ(Wake(&first, INT_MAX), 1);
  Join(low);
}

SCENARIO(interrupted) {
  Handle(SIGALRM, CountSignal, 0);
  Every(ITIMER_REAL, 3);
  FAILS(Futex(&first, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0), EINTR);
  Every(ITIMER_REAL, 0);
}

static atomic_int* views[2];

static void WaitOnSecondView(void) { OK(Futex(views[1], FUTEX_WAIT, 0, NULL, NULL, 0)); }

SCENARIO(shared_at_two_addresses) {
  const int file = MUST(memfd_create("word", 0));
  OK(ftruncate(file, 4096));
  for (int i = 0; i < 2; ++i) views[i] = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const pid_t child = Fork(WaitOnSecondView);
  AWAIT(MUST(Futex(views[0], FUTEX_WAKE, 1, NULL, NULL, 0)) == 1);
  OK(Reap(child));
}

static void TimeOutUnwoken(void) {
  const struct timespec timeout = Ms(20);
  FAILS(Futex(&first, FUTEX_WAIT_PRIVATE, 0, &timeout, NULL, 0), ETIMEDOUT);
}

SCENARIO(private_to_each_process) {
  const pid_t child = Fork(TimeOutUnwoken);
  SleepMs(5);
  CHECK_EQ(Wake(&first, 1), 0);
  OK(Reap(child));
}
