// What servers do to their launchers. Particular tests drive these.
#include <dlfcn.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/un.h>

#include "integration/guests/loopback.h"

static void AwaitFile(const char* path) { AWAIT(access(path, F_OK) == 0); }

static void AwaitTerm(void) {
  Handle(SIGTERM, CountSignal, 0);
  printf("ready %d\n", getpid());
  AWAIT(signals_counted > 0);
}

// Stands in for systemd: prints the pid that sent a message to the socket "notify", and the text.
SCENARIO(manager) {
  const int fd = MUST(socket(AF_UNIX, SOCK_DGRAM, 0));
  OK(setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)));
  OK(bind(fd, &(struct sockaddr_un){AF_UNIX, "notify"}, sizeof(struct sockaddr_un)));
  puts("listening");
  for (;;) {
    char text[256] = {0};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
    struct msghdr message = {NULL, 0, &(struct iovec){text, 255}, 1, control, sizeof control, 0};
    MUST(recvmsg(fd, &message, 0));
    struct ucred sender;
    memcpy(&sender, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof sender);
    printf("%d %s\n", sender.pid, text);
  }
}

SCENARIO(family) {
  const pid_t child = Fork(AwaitTerm);
  AwaitTerm();
  CHECK_EQ(Reap(child), 0);
}

SCENARIO(daemonize) {
  OK(daemon(1, 1));
  AwaitTerm();
}

static void PrintRandom(void) { printf("child %x\n", arc4random()); }

static void ExecEcho(void) { execlp("echo", "echo", "exec works", NULL); }

// Gives up root, and once the file "go" exists, does what needs the supervisor.
SCENARIO(drop_root) {
  enum { kNobody = 65534 };
  OK(setgroups(0, NULL));
  OK(setgid(kNobody));
  OK(setuid(kNobody));
  printf("dropped; no new privileges: %d\n", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
  AwaitFile("go");
  CHECK(dlopen("libresolv.so.2", RTLD_NOW) != NULL);
  CHECK_EQ(Reap(Fork(PrintRandom)), 0);
  CHECK_EQ(Reap(Fork(ExecEcho)), 0);
}

// fragile PORT: serves one client. The request "boom" takes another lock than the rest, and
// crashes.
SCENARIO(fragile) {
  static pthread_mutex_t usual = PTHREAD_MUTEX_INITIALIZER, rare = PTHREAD_MUTEX_INITIALIZER;
  const int listener = BindLoopback(SOCK_STREAM, atoi(guest_argv[2]));
  OK(listen(listener, 1));
  puts("ready");
  const int client = MUST(accept(listener, NULL, NULL));
  for (char request[4]; recv(client, request, 4, MSG_WAITALL) == 4; PutByte(client, '\n')) {
    if (request[0] == 'b') {
      OK(pthread_mutex_trylock(&rare));
      abort();
    }
    OK(pthread_mutex_lock(&usual));
    OK(pthread_mutex_unlock(&usual));
  }
}

// Two processes with threads, shared memory, files and terabytes of address space. They print
// random lines until the file "crash" exists.

static struct {
  pthread_mutex_t mutex;
  unsigned long digest;
} * board;

THREAD(Scribble) {
  for (double drift = 1;; SleepMs(1), drift *= 1.0001) {
    char noise[4096];
    MUST(syscall(SYS_getrandom, noise, sizeof noise, 0));
    OK(pthread_mutex_lock(&board->mutex));
    board->digest = board->digest * 31 + noise[0] + (long)drift + Now(CLOCK_THREAD_CPUTIME_ID);
    OK(pthread_mutex_unlock(&board->mutex));
  }
  return NULL;
}

static void ScribbleUntilOrphaned(void) {
  OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
  Scribble(NULL);
}

SCENARIO(churn) {
  const size_t vast = 1UL << 43;
  char* reserve = mmap(NULL, vast, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(reserve != MAP_FAILED);
  OK(mprotect(reserve, 4096, PROT_READ | PROT_WRITE));
  *reserve = 'x';
  OK(mprotect(reserve, 4096, PROT_NONE));
  char* secret = MapAnonymous(4096, MAP_PRIVATE);
  OK(madvise(secret, 4096, MADV_WIPEONFORK));
  *secret = 'y';
  struct rlimit files;
  OK(getrlimit(RLIMIT_NOFILE, &files));
  files.rlim_cur = files.rlim_max < 1100 ? files.rlim_max : 1100;
  OK(setrlimit(RLIMIT_NOFILE, &files));  // Pushes the agent's descriptors aside.
  board = MapAnonymous(4096, MAP_SHARED);
  pthread_mutexattr_t shared;
  OK(pthread_mutexattr_init(&shared));
  OK(pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
  OK(pthread_mutex_init(&board->mutex, &shared));
  Fork(ScribbleUntilOrphaned);
  Spawn(Scribble, NULL);
  const int file = MUST(open("data", O_RDWR | O_CREAT, 0600));
  for (int round = 0; access("crash", F_OK) != 0; ++round, SleepMs(2)) {
    MUST(pwrite(file, &round, sizeof round, 0));
    OK(fsync(file));
    int* mapped = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0);
    printf("round %d %lx\n", *mapped, board->digest);
    OK(munmap(mapped, 4096));
    CHECK_EQ(waitpid(-1, NULL, WNOHANG), 0);  // The snapshots' forks stay hidden.
  }
  if (MUST(fork()) == 0) _exit(*secret);
  int status;
  MUST(wait(&status));
  OK(mprotect(reserve, 4096, PROT_READ));
  printf("%d %c %c\n", status, *secret, *reserve);
  *(volatile char*)reserve = 0;
}

// tangle ROUNDS: two threads contend for a lock and race on a counter, and then one of them
// crashes.

static volatile long unguarded;

__attribute__((noinline)) static void TakeContendedLock(pthread_mutex_t* mutex) {
  OK(pthread_mutex_lock(mutex));
}

THREAD(Contend) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  OK(pthread_setname_np(pthread_self(), "</script><b>x"));
  for (int i = 0; i < atoi(guest_argv[2]); ++i) {
    TakeContendedLock(&mutex);
    sched_yield();
    OK(pthread_mutex_unlock(&mutex));
    ++unguarded;
  }
  return NULL;
}

SCENARIO(tangle) {
  puts(Slurp("payload"));
  Together(2, Contend);
  abort();
}
