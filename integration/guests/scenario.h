// The frame of a guest with named scenarios: `GUEST NAME` runs one and `GUEST --list` names them.
// A scenario that returns prints "ok"; a check that fails prints its line and exits with 1.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct Scenario {
  const char* name;
  void (*run)(void);
};
static struct Scenario scenarios[64];
static int scenario_count;
static char** guest_argv;

#define SCENARIO(name)                                                       \
  static void Scenario_##name(void);                                         \
  __attribute__((constructor)) static void Register_##name(void) {           \
    scenarios[scenario_count++] = (struct Scenario){#name, Scenario_##name}; \
  }                                                                          \
  static void Scenario_##name(void)

static inline void CheckEqual(long actual, long expected, const char* text, const char* file,
                              int line) {
  if (actual == expected) return;
  dprintf(STDERR_FILENO, "%s:%d: %s is %ld, not %ld (errno: %m)\n", file, line, text, actual,
          expected);
  _exit(1);
}

static inline long CheckCall(long result, const char* text, const char* file, int line) {
  if (result < 0) CheckEqual(result, 0, text, file, line);
  return result;
}

#define CHECK_EQ(actual, expected) \
  CheckEqual((long)(actual), (long)(expected), #actual, __FILE__, __LINE__)
#define CHECK(condition) CheckEqual(!!(condition), 1, #condition, __FILE__, __LINE__)
// A call that returns 0 on success, as pthread functions do.
#define OK(call) CheckEqual((call), 0, #call, __FILE__, __LINE__)
// The result of a call that is negative on failure.
#define MUST(call) CheckCall((call), #call, __FILE__, __LINE__)
#define FAILS(call, error) \
  CheckEqual((long)(call) == -1 ? errno : 0, (error), "errno of " #call, __FILE__, __LINE__)

static inline _Noreturn void Pass(void) {
  puts("ok");
  exit(0);
}

static inline _Noreturn void Skip(const char* reason) {
  puts(reason);
  exit(77);
}

// Time

enum { kMillisecond = 1000000, kSecond = 1000000000 };
// A timeout that no passing run reaches.
enum { kLongMs = 100000 };

static inline int64_t Now(clockid_t clock) {
  struct timespec now;
  OK(clock_gettime(clock, &now));
  return (int64_t)now.tv_sec * kSecond + now.tv_nsec;
}

static inline struct timespec Timespec(int64_t nanoseconds) {
  return (struct timespec){nanoseconds / kSecond, nanoseconds % kSecond};
}

static inline struct timespec Ms(int64_t ms) { return Timespec(ms * kMillisecond); }

static inline struct timespec After(clockid_t clock, int64_t ms) {
  return Timespec(Now(clock) + ms * kMillisecond);
}

static inline void SleepMs(int ms) {
  struct timespec left = Ms(ms);
  while (nanosleep(&left, &left) != 0) CHECK_EQ(errno, EINTR);
}

// Sends `timer`'s signal every `ms`; 0 stops it.
static inline void Every(int timer, long ms) {
  const struct timeval period = {0, ms * 1000};
  OK(setitimer(timer, &(struct itimerval){period, period}, NULL));
}

#define AWAIT(condition) \
  while (!(condition)) SleepMs(1)

// Threads

typedef void* ThreadBody(void*);
#define THREAD(name) static void* name(__attribute__((unused)) void* argument)

static inline pthread_t Spawn(ThreadBody* body, void* argument) {
  pthread_t thread;
  OK(pthread_create(&thread, NULL, body, argument));
  return thread;
}

static inline void* Join(pthread_t thread) {
  void* result;
  OK(pthread_join(thread, &result));
  return result;
}

// Runs `count` threads to their end. Each gets its index as its argument.
static inline void Together(long count, ThreadBody* body) {
  pthread_t threads[count];
  for (long i = 0; i < count; ++i) threads[i] = Spawn(body, (void*)i);
  for (long i = 0; i < count; ++i) Join(threads[i]);
}

// Processes

static inline pid_t Fork(void (*body)(void)) {
  const pid_t child = MUST(fork());
  if (child != 0) return child;
  body();
  _exit(0);
}

// The exit code, or minus the fatal signal.
static inline int Reap(pid_t child) {
  int status;
  CHECK_EQ(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static inline void* MapAnonymous(size_t size, int sharing) {
  void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

static inline void PutByte(int fd, char byte) { CHECK_EQ(write(fd, &byte, 1), 1); }

static inline char GetByte(int fd) {
  char byte;
  CHECK_EQ(TEMP_FAILURE_RETRY(read(fd, &byte, 1)), 1);
  return byte;
}

// The start of a file, in a buffer that this thread's next call reuses. NULL if it is unreadable.
static inline const char* Slurp(const char* path) {
  static _Thread_local char text[4096];
  const int fd = open(path, O_RDONLY);
  if (fd < 0) return NULL;
  const ssize_t size = read(fd, text, sizeof text - 1);
  OK(close(fd));
  if (size < 0) return NULL;
  text[size] = '\0';
  return text;
}

// Signals

typedef void SignalHandler(int, siginfo_t*, void*);
#define HANDLER(name)                                                                           \
  static void name(__attribute__((unused)) int number, __attribute__((unused)) siginfo_t* info, \
                   __attribute__((unused)) void* context)

static inline void Handle(int number, SignalHandler* handler, int flags) {
  const struct sigaction action = {.sa_sigaction = handler, .sa_flags = flags | SA_SIGINFO};
  OK(sigaction(number, &action, NULL));
}

static atomic_int signals_counted;
__attribute__((unused)) HANDLER(CountSignal) { ++signals_counted; }

// Returns the set of just that signal.
static inline sigset_t Mask(int how, int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  OK(pthread_sigmask(how, &set, NULL));
  return set;
}

int main(int argc, char** argv) {
  guest_argv = argv;
  setlinebuf(stdout);
  const char* wanted = argc > 1 ? argv[1] : "";
  const bool list = strcmp(wanted, "--list") == 0;
  for (int i = 0; i < scenario_count; ++i) {
    if (list) puts(scenarios[i].name);
    if (strcmp(wanted, scenarios[i].name) != 0) continue;
    scenarios[i].run();
    Pass();
  }
  if (!list) fprintf(stderr, "usage: %s SCENARIO | --list\n", argv[0]);
  return list ? 0 : 2;
}
