// Timers, sleeps and clocks.
#include <poll.h>
#include <sched.h>
#include <sys/timerfd.h>

#include "integration/guests/scenario.h"

static atomic_int fired;

SCENARIO(alarm) {
  const sigset_t set = Mask(SIG_BLOCK, SIGALRM);
  CHECK_EQ(alarm(1000), 0);
  CHECK(alarm(1) > 900);
  CHECK_EQ(sigwaitinfo(&set, NULL), SIGALRM);
  CHECK_EQ(alarm(0), 0);
}

SCENARIO(setitimer) {
  Handle(SIGALRM, CountSignal, 0);
  Every(ITIMER_REAL, 2);
  while (signals_counted < 5) pause();
  struct itimerval timer;
  OK(getitimer(ITIMER_REAL, &timer));
  CHECK_EQ(timer.it_interval.tv_usec, 2000);
  Every(ITIMER_REAL, 0);
}

SCENARIO(profiling_timer) {
  Handle(SIGPROF, CountSignal, 0);
  Every(ITIMER_PROF, 2);
  while (signals_counted < 3) getppid();
  Every(ITIMER_PROF, 0);
}

static timer_t StartTimer(struct sigevent event, int interval_ms) {
  timer_t timer;
  OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
  OK(timer_settime(timer, 0, &(struct itimerspec){Ms(interval_ms), Ms(2)}, NULL));
  return timer;
}

static void Notify(union sigval value) {
  CHECK(value.sival_int == 42 && gettid() != getpid());
  ++fired;
}

SCENARIO(timer_sigev_thread) {
  const timer_t timer = StartTimer(
      (struct sigevent){
          .sigev_notify = SIGEV_THREAD, .sigev_notify_function = Notify, .sigev_value = {42}},
      2);
  AWAIT(fired >= 3);
  OK(timer_delete(timer));
}

THREAD(WaitForOwnTimer) {
  const sigset_t set = Mask(SIG_BLOCK, SIGUSR1);
  struct sigevent event = {
      .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1, .sigev_value.sival_ptr = argument};
  event._sigev_un._tid = gettid();
  const timer_t timer = StartTimer(event, 0);
  siginfo_t info;
  CHECK_EQ(sigwaitinfo(&set, &info), SIGUSR1);
  CHECK(info.si_code == SI_TIMER && info.si_value.sival_ptr == argument);
  OK(timer_delete(timer));
  return NULL;
}

// The main thread leaves SIGUSR1 fatal, so a signal for the wrong thread shows.
SCENARIO(timer_sigev_thread_id) { Together(3, WaitForOwnTimer); }

SCENARIO(timerfd) {
  const int fd = MUST(timerfd_create(CLOCK_MONOTONIC, 0));
  uint64_t expirations;
  OK(timerfd_settime(fd, 0, &(struct itimerspec){Ms(0), Ms(2)}, NULL));
  CHECK_EQ(read(fd, &expirations, 8), 8);
  CHECK_EQ(expirations, 1);
  struct pollfd ready = {fd, POLLIN, 0};
  CHECK_EQ(poll(&ready, 1, 0), 0);
  const struct itimerspec periodic = {Ms(1), After(CLOCK_MONOTONIC, 1)};
  OK(timerfd_settime(fd, TFD_TIMER_ABSTIME, &periodic, NULL));
  CHECK_EQ(poll(&ready, 1, -1), 1);
  SleepMs(5);
  CHECK_EQ(read(fd, &expirations, 8), 8);
  CHECK(expirations >= 2);
}

SCENARIO(nanosleep_remainder) {
  Handle(SIGALRM, CountSignal, 0);
  Every(ITIMER_REAL, 5);
  const struct timespec wanted = Ms(kLongMs);
  struct timespec left = {0};
  FAILS(nanosleep(&wanted, &left), EINTR);
  Every(ITIMER_REAL, 0);
  CHECK(left.tv_sec > wanted.tv_sec / 2 && left.tv_sec <= wanted.tv_sec);
  FAILS(nanosleep(&(struct timespec){0, -1}, NULL), EINVAL);
}

SCENARIO(sleeps_never_end_early) {
  const clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME};
  for (int i = 0; i < 3; ++i) {
    const int64_t start = Now(clocks[i]);
    const struct timespec until = Timespec(start + 3L * kMillisecond), more = Ms(3);
    OK(clock_nanosleep(clocks[i], TIMER_ABSTIME, &until, NULL));
    CHECK(Now(clocks[i]) - start >= 3L * kMillisecond);
    OK(clock_nanosleep(clocks[i], 0, &more, NULL));
    CHECK(Now(clocks[i]) - start >= 6L * kMillisecond);
  }
}

THREAD(WatchClocks) {
  clockid_t clocks[] = {0, CLOCK_THREAD_CPUTIME_ID, CLOCK_PROCESS_CPUTIME_ID, CLOCK_MONOTONIC};
  OK(pthread_getcpuclockid(pthread_self(), &clocks[0]));
  for (int i = 0; i < 4; ++i) {
    const int64_t start = Now(clocks[i]);
    for (int64_t last = start; last - start < kMillisecond / 2; sched_yield()) {
      const int64_t now = Now(clocks[i]);
      CHECK(now >= last);
      last = now;
    }
  }
  return NULL;
}

SCENARIO(cpu_clocks_advance_and_never_go_back) { Together(3, WatchClocks); }

static volatile sig_atomic_t storm_signals;
static void CountStorm(__attribute__((unused)) int signal) {
  if (++storm_signals == 20) OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL));
}

SCENARIO(faster_than_a_stop) {
  signal(SIGALRM, CountStorm);
  OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 5}, {0, 5}}, NULL));
  AWAIT(storm_signals >= 20);
}
