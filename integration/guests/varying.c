// One scenario for each input that differs from run to run. Each prints what it saw.
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "integration/guests/scenario.h"

static void PrintBytes(const unsigned char* bytes) {
  for (int i = 0; i < 16; ++i) printf("%02x", bytes[i]);
  puts("");
}

SCENARIO(clocks) {
  for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_BOOTTIME; ++clock) {
    printf("%ld\n", Now(clock));
  }
  struct timeval now;
  OK(gettimeofday(&now, NULL));
  struct timespec raw;
  OK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &raw));
  printf("%ld %ld %ld\n", time(NULL), now.tv_usec, raw.tv_nsec);
}

SCENARIO(usage) {
  struct rusage usage;
  OK(getrusage(RUSAGE_SELF, &usage));
  struct sysinfo system;
  OK(sysinfo(&system));
  printf("%ld %ld %lu\n", usage.ru_utime.tv_usec, usage.ru_stime.tv_usec, system.freeram);
  fputs(Slurp("/proc/self/stat"), stdout);
}

SCENARIO(at_random) { PrintBytes((const unsigned char*)getauxval(AT_RANDOM)); }

SCENARIO(getrandom) {
  unsigned char bytes[16];
  CHECK_EQ(getrandom(bytes, sizeof bytes, 0), sizeof bytes);
  PrintBytes(bytes);
}

SCENARIO(dev_urandom) { PrintBytes((const unsigned char*)Slurp("/dev/urandom")); }

THREAD(PrintStackAddress) {
  printf("%p\n", __builtin_frame_address(0));
  return NULL;
}

SCENARIO(addresses) {
  printf("%p %p %p %p %p %p\n", (void*)main, (void*)puts, (void*)guest_argv, malloc(1), sbrk(0),
         MapAnonymous(4096, MAP_PRIVATE));
  PrintStackAddress(NULL);
  Together(1, PrintStackAddress);
}

THREAD(PrintIds) {
  printf("%d %d %d\n", getpid(), gettid(), getppid());
  return NULL;
}

static void PrintIdsOfTwoThreads(void) {
  PrintIds(NULL);
  Together(1, PrintIds);
}

SCENARIO(pids) {
  PrintIdsOfTwoThreads();
  OK(Reap(Fork(PrintIdsOfTwoThreads)));
}

SCENARIO(file_status) {
  struct stat status;
  OK(fstat(MUST(creat("file", 0600)), &status));
  printf("%lu %ld\n", status.st_ino, status.st_mtim.tv_nsec);
}

static volatile long position, positions[3];

HANDLER(NotePosition) {
  if (signals_counted < 3) positions[signals_counted++] = position;
}

SCENARIO(signal_position) {
  Handle(SIGALRM, NotePosition, 0);
  Every(ITIMER_REAL, 2);
  while (signals_counted < 3) ++position;
  Every(ITIMER_REAL, 0);
  printf("%ld %ld %ld\n", positions[0], positions[1], positions[2]);
}

SCENARIO(after_exec) {
  execl("/proc/self/exe", guest_argv[0], "at_random", NULL);
  CHECK(false);
}
