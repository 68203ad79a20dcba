// Signals: masks, queues, waiting, restarts, faults and alternate stacks.
#include <poll.h>
#include <setjmp.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/signalfd.h>

#include "integration/guests/scenario.h"

static atomic_int handled_by, done;
static int channel[2];

static bool Blocked(int number) {
  sigset_t set;
  OK(pthread_sigmask(SIG_BLOCK, NULL, &set));
  return sigismember(&set, number);
}

static bool Pending(int number) {
  sigset_t set;
  OK(sigpending(&set));
  return sigismember(&set, number);
}

THREAD(UnblockOwnMask) {
  CHECK(Blocked(SIGUSR1) && !Pending(SIGUSR1));
  Mask(SIG_UNBLOCK, SIGUSR1);
  return NULL;
}

SCENARIO(masks) {
  Handle(SIGUSR1, CountSignal, 0);
  Mask(SIG_BLOCK, SIGUSR1);
  OK(raise(SIGUSR1));
  OK(raise(SIGUSR1));
  Together(1, UnblockOwnMask);
  CHECK(Blocked(SIGUSR1) && Pending(SIGUSR1));
  CHECK_EQ(signals_counted, 0);
  Mask(SIG_UNBLOCK, SIGUSR1);
  CHECK_EQ(signals_counted, 1);
}

SCENARIO(every_signal_can_be_caught_and_blocked) {
  for (int number = 1; number <= SIGRTMAX; ++number) {
    if (number == SIGKILL || number == SIGSTOP || (number > SIGSYS && number < SIGRTMIN)) continue;
    signals_counted = 0;
    Handle(number, CountSignal, 0);
    Mask(SIG_BLOCK, number);
    OK(raise(number));
    CHECK_EQ(Blocked(number) && signals_counted == 0 ? number : 0, number);
    Mask(SIG_UNBLOCK, number);
    CHECK_EQ(signals_counted == 1 ? number : 0, number);
  }
}

SCENARIO(dispositions) {
  struct sigaction action;
  Handle(SIGUSR1, CountSignal, SA_RESETHAND);
  OK(sigaction(SIGUSR1, NULL, &action));
  CHECK(action.sa_sigaction == CountSignal && (action.sa_flags & SA_RESETHAND));
  FAILS(sigaction(SIGKILL, &action, NULL), EINVAL);
  OK(raise(SIGUSR1));
  OK(sigaction(SIGUSR1, NULL, &action));
  CHECK(action.sa_handler == SIG_DFL);
  Mask(SIG_BLOCK, SIGUSR1);
  OK(raise(SIGUSR1));
  signal(SIGUSR1, SIG_IGN);
  CHECK(!Pending(SIGUSR1));
}

static char trace[16];
static atomic_int trace_size;

HANDLER(TraceInner) { trace[trace_size++] = 'i'; }

HANDLER(TraceOuter) {
  trace[trace_size++] = '(';
  if (++signals_counted == 1) {
    OK(raise(SIGUSR2));
    OK(raise(SIGUSR1));
  }
  trace[trace_size++] = ')';
}

static void CheckRaiseOrder(int flags, const char* expected) {
  Handle(SIGUSR1, TraceOuter, flags);
  Handle(SIGUSR2, TraceInner, 0);
  OK(raise(SIGUSR1));
  puts(trace);
  OK(strcmp(trace, expected));
}

SCENARIO(raise_order) { CheckRaiseOrder(0, "(i)()"); }
SCENARIO(raise_order_nodefer) { CheckRaiseOrder(SA_NODEFER, "(i())"); }

HANDLER(NoteThread) {
  CHECK_EQ(info->si_pid, getpid());
  handled_by = gettid();
}

THREAD(AwaitOwnSignal) {
  Mask(SIG_UNBLOCK, SIGUSR1);
  AWAIT(handled_by != 0);
  CHECK_EQ(handled_by, gettid());
  return NULL;
}

SCENARIO(pthread_kill) {
  Handle(SIGUSR1, NoteThread, 0);
  const pthread_t thread = Spawn(AwaitOwnSignal, NULL);
  OK(pthread_kill(thread, SIGUSR1));
  Join(thread);
}

SCENARIO(kill_finds_an_unblocked_thread) {
  Handle(SIGUSR1, NoteThread, 0);
  Mask(SIG_BLOCK, SIGUSR1);
  const pthread_t thread = Spawn(AwaitOwnSignal, NULL);
  OK(kill(getpid(), SIGUSR1));
  Join(thread);
}

SCENARIO(kill_self_is_handled_before_it_returns) {
  Handle(SIGUSR1, CountSignal, 0);
  OK(kill(getpid(), SIGUSR1));
  CHECK_EQ(signals_counted, 1);
}

HANDLER(CheckQueueOrder) {
  CHECK_EQ(info->si_code, SI_QUEUE);
  CHECK_EQ(info->si_value.sival_int, signals_counted++);
}

SCENARIO(realtime_queue) {
  Handle(SIGRTMIN, CheckQueueOrder, 0);
  Mask(SIG_BLOCK, SIGRTMIN);
  for (int i = 0; i < 20; ++i) OK(sigqueue(getpid(), SIGRTMIN, (union sigval){i}));
  Mask(SIG_UNBLOCK, SIGRTMIN);
  CHECK_EQ(signals_counted, 20);
}

THREAD(SignalFiveTimesThenWrite) {
  for (int i = 1; i <= 5; ++i) {
    SleepMs(2);
    OK(pthread_kill((pthread_t)argument, SIGUSR1));
    AWAIT(signals_counted == i);
  }
  PutByte(channel[1], 'x');
  return NULL;
}

SCENARIO(restart) {
  OK(pipe(channel));
  Handle(SIGUSR1, CountSignal, SA_RESTART);
  const pthread_t thread = Spawn(SignalFiveTimesThenWrite, (void*)pthread_self());
  char byte;
  CHECK_EQ(read(channel[0], &byte, 1), 1);
  CHECK_EQ(signals_counted, 5);
  Join(thread);
}

THREAD(SignalUntilDone) {
  for (; !done; SleepMs(2)) OK(pthread_kill((pthread_t)argument, SIGUSR1));
  return NULL;
}

SCENARIO(eintr) {
  OK(pipe(channel));
  Handle(SIGUSR1, CountSignal, 0);
  const pthread_t thread = Spawn(SignalUntilDone, (void*)pthread_self());
  char byte;
  FAILS(read(channel[0], &byte, 1), EINTR);
  Handle(SIGUSR1, CountSignal, SA_RESTART);  // The kernel never restarts the calls below.
  FAILS(poll(&(struct pollfd){channel[0], POLLIN, 0}, 1, -1), EINTR);
  FAILS(select(0, NULL, NULL, NULL, NULL), EINTR);
  FAILS(usleep(kLongMs * 1000), EINTR);
  FAILS(pause(), EINTR);
  done = 1;
  Join(thread);
}

THREAD(SendTermSoon) {
  SleepMs(3);
  OK(kill(getpid(), SIGTERM));
  return NULL;
}

SCENARIO(sigtimedwait) {
  const sigset_t set = Mask(SIG_BLOCK, SIGTERM);
  siginfo_t info;
  struct timespec timeout = Ms(3);
  FAILS(sigtimedwait(&set, &info, &timeout), EAGAIN);
  const pthread_t thread = Spawn(SendTermSoon, NULL);
  timeout = Ms(kLongMs);
  CHECK_EQ(sigtimedwait(&set, &info, &timeout), SIGTERM);
  CHECK_EQ(info.si_pid, getpid());
  CHECK(!Pending(SIGTERM));
  Join(thread);
}

SCENARIO(signalfd) {
  const sigset_t set = Mask(SIG_BLOCK, SIGTERM);
  const int fd = MUST(signalfd(-1, &set, SFD_NONBLOCK));
  struct signalfd_siginfo info;
  FAILS(read(fd, &info, sizeof info), EAGAIN);
  const pthread_t thread = Spawn(SendTermSoon, NULL);
  CHECK_EQ(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1), 1);
  CHECK_EQ(read(fd, &info, sizeof info), sizeof info);
  CHECK_EQ(info.ssi_signo, SIGTERM);
  Join(thread);
  OK(raise(SIGTERM));
  CHECK_EQ(read(fd, &info, sizeof info), sizeof info);
  CHECK(!Pending(SIGTERM));
}

SCENARIO(sigsuspend_and_ppoll) {
  Handle(SIGTERM, CountSignal, 0);
  Mask(SIG_BLOCK, SIGTERM);
  sigset_t none;
  sigemptyset(&none);
  const pthread_t thread = Spawn(SendTermSoon, NULL);
  FAILS(sigsuspend(&none), EINTR);
  CHECK(signals_counted == 1 && Blocked(SIGTERM));
  Join(thread);
  OK(raise(SIGTERM));
  FAILS(ppoll(NULL, 0, NULL, &none), EINTR);
  CHECK(signals_counted == 2 && Blocked(SIGTERM));
}

static _Thread_local stack_t alternate;
static _Thread_local sigjmp_buf escape;

static void UseAlternateStack(void) {
  stack_t old;
  alternate = (stack_t){.ss_sp = MapAnonymous(1 << 16, MAP_PRIVATE), .ss_size = 1 << 16};
  OK(sigaltstack(&alternate, &old));
  CHECK_EQ(old.ss_flags, SS_DISABLE);
}

HANDLER(CheckOnAlternateStack) {
  stack_t current;
  OK(sigaltstack(NULL, &current));
  CHECK_EQ(current.ss_flags, SS_ONSTACK);
  CHECK((uintptr_t)&current - (uintptr_t)alternate.ss_sp < alternate.ss_size);
  ++signals_counted;
  if (number == SIGSEGV) siglongjmp(escape, 1);
}

THREAD(RaiseOnAlternateStack) {
  UseAlternateStack();
  SleepMs(2);
  OK(raise(SIGUSR1));
  return NULL;
}

SCENARIO(sigaltstack) {
  Handle(SIGUSR1, CheckOnAlternateStack, SA_ONSTACK);
  RaiseOnAlternateStack(NULL);
  Together(3, RaiseOnAlternateStack);
  CHECK_EQ(signals_counted, 4);
}

static int Recurse(const volatile char* above) {
  volatile char frame[256] = {*above};
  return done ? 0 : Recurse(frame) + frame[1];
}

THREAD(OverflowStack) {
  UseAlternateStack();
  if (sigsetjmp(escape, 1) == 0) Recurse("");
  return NULL;
}

SCENARIO(stack_overflow) {
  Handle(SIGSEGV, CheckOnAlternateStack, SA_ONSTACK);
  OverflowStack(NULL);
  Together(1, OverflowStack);
  CHECK_EQ(signals_counted, 2);
}

static volatile char* page;

HANDLER(Escape) { siglongjmp(escape, number); }

SCENARIO(faults_with_siglongjmp) {
  static volatile int zero, dividend = 7;
  const int faults[] = {SIGSEGV, SIGFPE, SIGILL};
  for (int i = 0; i < 3; ++i) Handle(faults[i], Escape, 0);
  for (volatile int i = 0; i < 6; ++i) {
    const int caught = sigsetjmp(escape, 1);
    if (caught == 0 && i % 3 == 0) *page = 1;
    if (caught == 0 && i % 3 == 1) dividend = dividend / zero;
    if (caught == 0 && i % 3 == 2) __builtin_trap();
    CHECK_EQ(caught, faults[i % 3]);
  }
}

HANDLER(OpenPage) {
  CHECK_EQ(info->si_addr, page + 5);
  CHECK_EQ(info->si_code, SEGV_ACCERR);
  OK(mprotect((void*)page, 4096, PROT_READ | PROT_WRITE));
  ++signals_counted;
}

SCENARIO(fault_repaired_by_mprotect) {
  page = MapAnonymous(4096, MAP_PRIVATE);
  Handle(SIGSEGV, OpenPage, 0);
  for (int i = 0; i < 10; ++i) {
    OK(mprotect((void*)page, 4096, PROT_READ));
    ++page[5];
  }
  CHECK(page[5] == 10 && signals_counted == 10);
}

static void WriteToClosedPipe(void) {
  OK(pipe(channel));
  OK(close(channel[0]));
  FAILS(write(channel[1], "x", 1), EPIPE);
}

SCENARIO(sigpipe) {
  CHECK_EQ(Reap(Fork(WriteToClosedPipe)), -SIGPIPE);
  Handle(SIGPIPE, CountSignal, 0);
  WriteToClosedPipe();
  CHECK_EQ(signals_counted, 1);
  signal(SIGPIPE, SIG_IGN);
  WriteToClosedPipe();
}

SCENARIO(sigxfsz) {
  OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}));
  Handle(SIGXFSZ, CountSignal, 0);
  const int fd = MUST(open("large", O_CREAT | O_WRONLY | O_DSYNC, 0600));
  FAILS(ftruncate(fd, 2 << 20), EFBIG);
  CHECK_EQ(signals_counted, 1);
  FAILS(pwrite(fd, "x", 1, 2 << 20), EFBIG);
  CHECK_EQ(signals_counted, 2);
}

static void ExitWithNine(void) { _exit(9); }

HANDLER(NoteChild) {
  CHECK(info->si_code == CLD_EXITED && info->si_status == 9);
  handled_by = info->si_pid;
}

SCENARIO(sigchld) {
  Handle(SIGCHLD, NoteChild, 0);
  const pid_t child = Fork(ExitWithNine);
  AWAIT(handled_by == child);
  CHECK_EQ(Reap(child), 9);
  signal(SIGCHLD, SIG_IGN);
  Fork(ExitWithNine);
  FAILS(wait(NULL), ECHILD);
}

THREAD(Abort) { abort(); }

static void AbortInThreadPastHandler(void) {
  Handle(SIGABRT, CountSignal, 0);
  Together(1, Abort);
}

static void FaultWhileBlocked(void) {
  Handle(SIGSEGV, CountSignal, 0);
  Mask(SIG_BLOCK, SIGSEGV);
  *page = 1;
}

SCENARIO(fatal) {
  CHECK_EQ(Reap(Fork(abort)), -SIGABRT);
  CHECK_EQ(Reap(Fork(AbortInThreadPastHandler)), -SIGABRT);
  CHECK_EQ(Reap(Fork(FaultWhileBlocked)), -SIGSEGV);
}
