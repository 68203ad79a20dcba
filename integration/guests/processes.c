// Processes: every way to start, replace, stop and wait for one.
#include <dirent.h>
#include <spawn.h>
#include <sys/resource.h>

#include "integration/guests/scenario.h"

static int channel[2];
static atomic_int done;

THREAD(Churn) {
  while (!done) {
    void* volatile block = malloc(5000);
    free(block);
    usleep(100);
  }
  return NULL;
}

THREAD(Nothing) { return NULL; }

static void StartThreadsInChild(void) {
  CHECK_EQ(gettid(), getpid());
  Together(3, Nothing);
}

THREAD(ForkThreeTimes) {
  for (int i = 0; i < 3; ++i) OK(Reap(Fork(StartThreadsInChild)));
  return NULL;
}

SCENARIO(fork_with_threads) {
  const pthread_t churner = Spawn(Churn, NULL);
  ForkThreeTimes(NULL);
  Together(2, ForkThreeTimes);
  done = 1;
  Join(churner);
}

static void CheckInheritedSignals(void) {
  CHECK_EQ(signals_counted, 0);
  Mask(SIG_UNBLOCK, SIGUSR1);
  CHECK_EQ(signals_counted, 0);
  OK(raise(SIGUSR1));
  CHECK_EQ(signals_counted, 1);
  CHECK_EQ(alarm(0), 0);
}

SCENARIO(fork_keeps_handlers_but_nothing_pending) {
  Handle(SIGUSR1, CountSignal, 0);
  Mask(SIG_BLOCK, SIGUSR1);
  OK(raise(SIGUSR1));
  alarm(1000);
  OK(Reap(Fork(CheckInheritedSignals)));
}

SCENARIO(vfork) {
  static volatile int written_by_child;
  const pid_t child = vfork();
  if (child == 0) {
    written_by_child = 1;
    execl("/bin/sh", "sh", "-c", "exit 4", NULL);
    _exit(1);
  }
  CHECK_EQ(written_by_child, 1);
  CHECK_EQ(Reap(child), 4);
}

SCENARIO(posix_spawn) {
  OK(pipe(channel));
  posix_spawn_file_actions_t actions;
  OK(posix_spawn_file_actions_init(&actions));
  OK(posix_spawn_file_actions_adddup2(&actions, channel[1], STDOUT_FILENO));
  char* const arguments[] = {"echo", "x", NULL};
  pid_t child;
  OK(posix_spawnp(&child, "echo", &actions, NULL, arguments, environ));
  CHECK_EQ(GetByte(channel[0]), 'x');
  OK(Reap(child));
  CHECK_EQ(posix_spawn(&child, "/no/such/program", NULL, NULL, arguments, environ), ENOENT);
}

SCENARIO(system) { CHECK_EQ(system("echo from a shell; exit 3"), 3 << 8); }

SCENARIO(popen) {
  FILE* pipeline = popen("seq 20000 | sort -rn | head -n 1", "r");
  int largest;
  CHECK_EQ(fscanf(pipeline, "%d", &largest), 1);
  CHECK_EQ(largest, 20000);
  OK(pclose(pipeline));
}

THREAD(ExecSelf) {
  char pid[16];
  snprintf(pid, sizeof pid, "%d", getpid());
  Mask(SIG_BLOCK, SIGUSR1);
  execl("/proc/self/exe", guest_argv[0], guest_argv[1], pid, NULL);
  CHECK(false);
  return NULL;
}

SCENARIO(exec_from_a_thread) {
  if (guest_argv[2] == NULL) {
    Handle(SIGUSR2, CountSignal, 0);
    signal(SIGHUP, SIG_IGN);
    Spawn(Churn, NULL);
    Together(1, ExecSelf);
  }
  CHECK(getpid() == atoi(guest_argv[2]) && gettid() == getpid());
  CHECK(signal(SIGUSR2, SIG_DFL) == SIG_DFL && signal(SIGHUP, SIG_DFL) == SIG_IGN);
  OK(raise(SIGUSR1));  // Fatal unless the mask of the thread that called exec was kept.
  Together(2, Nothing);
}

SCENARIO(failed_exec) {
  const pthread_t churner = Spawn(Churn, NULL);
  FAILS(execl("/no/such/program", "x", NULL), ENOENT);
  FAILS(execl("/", "x", NULL), EACCES);
  OK(close(MUST(creat("empty", 0755))));
  FAILS(execl("./empty", "x", NULL), ENOEXEC);
  done = 1;
  Join(churner);
}

static void BecomeDaemon(void) {
  const pid_t parent = getpid();
  OK(daemon(0, 0));
  AWAIT(getppid() != parent);
  CHECK_EQ(getsid(0), getpid());
  Together(2, Nothing);
  PutByte(channel[1], 'd');
}

SCENARIO(daemonize) {
  OK(pipe(channel));
  OK(Reap(Fork(BecomeDaemon)));
  OK(close(channel[1]));
  CHECK_EQ(GetByte(channel[0]), 'd');
  char byte;
  CHECK_EQ(read(channel[0], &byte, 1), 0);
}

static void ExitWithByte(void) { _exit(GetByte(channel[0])); }

SCENARIO(wait_variants) {
  FAILS(waitpid(-1, NULL, __WALL | WNOHANG), ECHILD);
  OK(pipe(channel));
  const pid_t child = Fork(ExitWithByte);
  CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
  PutByte(channel[1], 5);
  siginfo_t info;
  OK(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
  CHECK(info.si_pid == child && info.si_status == 5);
  int status;
  struct rusage usage;
  CHECK_EQ(wait4(0, &status, WNOHANG, &usage), child);
  CHECK(status == 5 << 8 && usage.ru_maxrss > 0);
  FAILS(wait(NULL), ECHILD);
}

THREAD(ReleaseChildSoon) {
  SleepMs(3);
  PutByte(channel[1], 6);
  return NULL;
}

SCENARIO(wait_lets_other_threads_run) {
  OK(pipe(channel));
  const pid_t child = Fork(ExitWithByte);
  const pthread_t thread = Spawn(ReleaseChildSoon, NULL);
  CHECK_EQ(Reap(child), 6);
  Join(thread);
}

static void ChurnForEver(void) {
  Spawn(Churn, NULL);
  PutByte(channel[1], 'r');
  for (;;) pause();
}

SCENARIO(kill_a_child) {
  OK(pipe(channel));
  const int fatal[] = {SIGTERM, SIGKILL};
  for (int i = 0; i < 4; ++i) {
    const pid_t child = Fork(ChurnForEver);
    if (i < 2) GetByte(channel[0]);
    OK(kill(child, fatal[i % 2]));
    CHECK_EQ(Reap(child), -fatal[i % 2]);
    FAILS(kill(child, 0), ESRCH);
  }
}

SCENARIO(stop_and_continue) {
  OK(pipe(channel));
  const pid_t child = Fork(ChurnForEver);
  GetByte(channel[0]);
  int status;
  OK(kill(child, SIGSTOP));
  CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
  CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
  SleepMs(3);
  OK(kill(child, SIGCONT));
  CHECK_EQ(waitpid(child, &status, WCONTINUED), child);
  CHECK(WIFCONTINUED(status));
  OK(kill(child, SIGTERM));
  CHECK_EQ(Reap(child), -SIGTERM);
}

// Threads, sleeps, pipes, fork and exec all need whatever descriptors samerun keeps.
static void CheckAllStillWorks(void) {
  OK(pipe(channel));
  CHECK(channel[0] == 3 && channel[1] == 4);
  const pthread_t thread = Spawn(ReleaseChildSoon, NULL);
  CHECK_EQ(Reap(Fork(ExitWithByte)), 6);
  Join(thread);
  OK(system("true"));
}

SCENARIO(close_range) {
  const int fd = MUST(dup(0));
  OK(close_range(3, ~0U, 0));
  FAILS(close(fd), EBADF);
  CheckAllStillWorks();
}

SCENARIO(every_descriptor_below_the_limit) {
  struct rlimit limit;
  OK(getrlimit(RLIMIT_NOFILE, &limit));
  if (limit.rlim_max < 2000) Skip("needs a hard limit of 2,000 descriptors");
  OK(close_range(3, ~0U, 0));
  for (int most = 1024, next = 3; most <= 1500; most += 476) {
    limit.rlim_cur = most;
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    while (next < most) CHECK_EQ(dup(0), next++);
    FAILS(dup(0), EMFILE);
  }
  OK(close_range(3, ~0U, 0));
  CheckAllStillWorks();
}

SCENARIO(dup2_over_high_descriptors) {
  const long limit = sysconf(_SC_OPEN_MAX);
  for (int fd = 3; fd < limit && fd < 70000; ++fd) {
    if (fd > 1100 && fd < limit - 100) continue;
    FAILS(close(fd), EBADF);
    CHECK_EQ(dup2(0, fd), fd);
    OK(close(fd));
  }
  CheckAllStillWorks();
}

SCENARIO(setuid_reaches_every_thread) {
  enum { kNobody = 65534 };
  if (geteuid() != 0) Skip("needs root");
  const pthread_t churner = Spawn(Churn, NULL);
  const int file = MUST(creat("synced", 0600));
  PutByte(file, 'x');
  OK(fsync(file));
  OK(setgid(kNobody));
  OK(setuid(kNobody));
  OK(fsync(file));
  DIR* tasks = opendir("/proc/self/task");
  int seen = 0;
  for (struct dirent* task; (task = readdir(tasks)) != NULL;) {
    if (task->d_name[0] == '.') continue;
    char path[300];
    snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
    const char* status = Slurp(path);
    CHECK(status && strstr(status, "Uid:\t65534\t65534\t65534\t65534"));
    CHECK(strstr(status, "Gid:\t65534\t65534\t65534\t65534"));
    CHECK(strstr(status, "CapPrm:\t0000000000000000"));
    ++seen;
  }
  CHECK(seen > 0);
  OK(closedir(tasks));
  OK(close(file));
  FAILS(open("synced", O_RDONLY), EACCES);
  CheckAllStillWorks();
  done = 1;
  Join(churner);
}
