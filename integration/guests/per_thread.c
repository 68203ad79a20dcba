// What the kernel or libc keeps for each thread.
#include <sched.h>
#include <sys/prctl.h>

#include "integration/guests/scenario.h"

enum { kThreads = 4 };
static pthread_barrier_t barrier;
static pid_t tids[kThreads];

// Each thread sets its own state, meets the others, and finds that state unchanged.
static void Meet(void) { pthread_barrier_wait(&barrier); }

static void InEachThread(ThreadBody* body) {
  OK(pthread_barrier_init(&barrier, NULL, kThreads));
  Together(kThreads, body);
}

THREAD(CheckTid) {
  const long self = (long)argument;
  tids[self] = gettid();
  Meet();
  CHECK(tids[self] == gettid() && tids[self] != getpid());
  for (int other = 0; other < kThreads; ++other) {
    CHECK_EQ(tids[other] == tids[self], other == self);
    OK(tgkill(getpid(), tids[other], 0));
  }
  Meet();
  return NULL;
}

SCENARIO(tids) {
  CHECK_EQ(gettid(), getpid());
  InEachThread(CheckTid);
  AWAIT(tgkill(getpid(), tids[0], 0) != 0);
  CHECK_EQ(errno, ESRCH);
}

THREAD(CheckName) {
  char name[16] = "worker-0", seen[16];
  name[7] += (long)argument;
  OK(pthread_setname_np(pthread_self(), name));
  Meet();
  OK(prctl(PR_GET_NAME, seen));
  OK(strcmp(seen, name));
  return NULL;
}

SCENARIO(names) {
  InEachThread(CheckName);
  OK(strcmp(Slurp("/proc/self/comm"), "per_thread\n"));
}

THREAD(CheckGivenName) {
  Meet();
  const char* name = Slurp("/proc/thread-self/comm");
  CHECK(name && strcmp(name, "given\n") == 0);
  return NULL;
}

SCENARIO(name_set_by_another_thread) {
  OK(pthread_barrier_init(&barrier, NULL, 2));
  const pthread_t thread = Spawn(CheckGivenName, NULL);
  char seen[16];
  OK(pthread_setname_np(thread, "given"));
  OK(pthread_getname_np(thread, seen, sizeof seen));
  OK(strcmp(seen, "given"));
  Meet();
  Join(thread);
}

THREAD(CheckThreadSelf) {
  char expected[64], link[64] = {0};
  snprintf(expected, sizeof expected, "%d/task/%d", getpid(), gettid());
  MUST(readlink("/proc/thread-self", link, sizeof link - 1));
  OK(strcmp(link, expected));
  CHECK(Slurp("/proc/thread-self/stat"));
  snprintf(link, sizeof link, "/proc/self/task/%d/stat", gettid());
  CHECK(Slurp(link));
  return NULL;
}

SCENARIO(proc_thread_self) { InEachThread(CheckThreadSelf); }

static cpu_set_t Affinity(void) {
  cpu_set_t cores;
  OK(pthread_getaffinity_np(pthread_self(), sizeof cores, &cores));
  return cores;
}

THREAD(CheckAffinity) {
  cpu_set_t cores = Affinity();
  long skip = (long)argument % CPU_COUNT(&cores);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && skip-- != 0) CPU_CLR(core, &cores);
  }
  OK(sched_setaffinity(0, sizeof cores, &cores));
  Meet();
  const cpu_set_t seen = Affinity();
  CHECK(CPU_EQUAL(&seen, &cores));
  CHECK(CPU_ISSET(MUST(sched_getcpu()), &cores));
  return NULL;
}

SCENARIO(affinity) {
  const cpu_set_t before = Affinity();
  InEachThread(CheckAffinity);
  const cpu_set_t after = Affinity();
  CHECK(CPU_EQUAL(&before, &after));
}

static pthread_key_t key;
static atomic_long destroyed;

static void Destroy(void* value) { destroyed += (long)value; }

THREAD(CheckStorage) {
  static _Thread_local volatile long local = 100;
  const long self = (long)argument + 1;
  local += self;
  OK(pthread_setspecific(key, (void*)self));
  errno = (int)self;
  sched_yield();
  CHECK_EQ(errno, self);
  Meet();
  CHECK_EQ(local, 100 + self);
  CHECK_EQ(pthread_getspecific(key), self);
  return NULL;
}

SCENARIO(storage) {
  OK(pthread_key_create(&key, Destroy));
  InEachThread(CheckStorage);
  CHECK_EQ(destroyed, 1 + 2 + 3 + 4);
}
