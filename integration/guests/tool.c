// Scenarios that take arguments or need something from outside. Particular tests drive them.
#include "integration/guests/loopback.h"

static int Number(int index) { return atoi(guest_argv[index + 1]); }

// print_mapped FILE
SCENARIO(print_mapped) {
  const char* text =
      mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, MUST(open(guest_argv[2], O_RDONLY)), 0);
  CHECK(text != MAP_FAILED);
  puts(text);
}

THREAD(CrashInWorker) {
  *(volatile int*)argument = 1;
  return NULL;
}

SCENARIO(crash) { Together(1, CrashInWorker); }

// Prints a random line every few milliseconds, for ever.
SCENARIO(tick) {
  for (int i = 0;; ++i, SleepMs(5)) printf("tick %d %x\n", i, arc4random());
}

// Says "ready", then waits for SIGTERM from outside.
SCENARIO(await_term) {
  Handle(SIGTERM, CountSignal, 0);
  puts("ready");
  AWAIT(signals_counted > 0);
}

// A server of counters with a thread for each client. A request is "get KEY\n" or "add KEY\n",
// with a key of eight digits; the two kinds take different locks.

enum { kRequestSize = 13, kBuckets = 64 };
static struct Bucket {
  pthread_mutex_t mutex;
  long count;
} buckets[kBuckets];
static pthread_mutex_t total_mutex = PTHREAD_MUTEX_INITIALIZER;
static long total;

THREAD(ServeClient) {
  const int fd = (int)(long)argument;
  char request[kRequestSize + 1] = {0};
  while (recv(fd, request, kRequestSize, MSG_WAITALL) == kRequestSize) {
    const bool add = request[0] == 'a';
    struct Bucket* bucket = &buckets[(unsigned)atoi(request + 4) % kBuckets];
    OK(pthread_mutex_lock(&bucket->mutex));
    const long count = bucket->count += add;
    OK(pthread_mutex_unlock(&bucket->mutex));
    if (add) {
      OK(pthread_mutex_lock(&total_mutex));
      ++total;
      OK(pthread_mutex_unlock(&total_mutex));
    }
    CHECK_EQ(write(fd, &count, sizeof count), sizeof count);
  }
  OK(close(fd));
  return NULL;
}

// serve PORT CLIENTS: says "ready", serves that many clients, and prints the number of adds.
SCENARIO(serve) {
  const int listener = BindLoopback(SOCK_STREAM, Number(1)), clients = Number(2);
  OK(listen(listener, clients));
  puts("ready");
  pthread_t threads[clients];
  for (int i = 0; i < clients; ++i) {
    threads[i] = Spawn(ServeClient, (void*)MUST(accept(listener, NULL, NULL)));
  }
  for (int i = 0; i < clients; ++i) Join(threads[i]);
  printf("%ld adds\n", total);
}

THREAD(AskServer) {
  const int fd = MUST(socket(AF_INET, SOCK_STREAM, 0));
  const struct sockaddr_in address = Loopback(Number(1));
  OK(connect(fd, &address, sizeof address));
  for (int i = 0; i < Number(3); ++i) {
    dprintf(fd, "%s %08u\n", i % 4 == 0 ? "add" : "get", arc4random_uniform(100000000));
    long count;
    CHECK_EQ(recv(fd, &count, sizeof count, MSG_WAITALL), sizeof count);
  }
  OK(close(fd));
  return NULL;
}

// ask PORT CLIENTS REQUESTS: each client sends that many, with random keys; every fourth adds.
SCENARIO(ask) { Together(Number(2), AskServer); }

static pthread_mutex_t forks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;

THREAD(LockBoth) {
  OK(pthread_mutex_lock(&forks[(long)argument]));
  pthread_barrier_wait(&both_hold_one);
  OK(pthread_mutex_lock(&forks[1 - (long)argument]));
  return NULL;
}

SCENARIO(deadlock) {
  OK(pthread_barrier_init(&both_hold_one, NULL, 2));
  Together(2, LockBoth);
}
