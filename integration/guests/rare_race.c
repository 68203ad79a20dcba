// A server with a race in a request that clients seldom send.
#include <semaphore.h>

#include "integration/guests/loopback.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile long *served, *rarities;

THREAD(CountRarity) {
  ++*rarities;
  return NULL;
}

static sem_t asked, counted;

THREAD(CountRequests) {
  for (;; OK(sem_post(&counted))) {
    OK(sem_wait(&asked));
    ++*served;
  }
  return NULL;
}

// serve PORT
SCENARIO(serve) {
  served = calloc(1, sizeof *served);
  rarities = calloc(1, sizeof *rarities);
  const int listener = BindLoopback(SOCK_STREAM, atoi(guest_argv[2]));
  OK(listen(listener, 1));
  puts("ready");
  const int client = MUST(accept(listener, NULL, NULL));
  OK(sem_init(&asked, 0, 0));
  OK(sem_init(&counted, 0, 0));
  Spawn(CountRequests, NULL);
  for (char request; read(client, &request, 1) == 1; PutByte(client, '\n')) {
    if (*served == 3000) rarities = calloc(7, sizeof *rarities);  // Between two samples.
    OK(pthread_mutex_lock(&mutex));
    if (request == 'r') Together(2, CountRarity);
    OK(pthread_mutex_unlock(&mutex));
    ++*served;
    OK(sem_post(&asked));
    OK(sem_wait(&counted));
  }
}

THREAD(CountForLong) {
  for (long i = 0; i < 200000000; ++i) served[i % 4096] = i;
  return NULL;
}

// Far quicker to run than to check.
SCENARIO(long_check) {
  served = calloc(4096, sizeof *served);
  for (int i = 0; i < 2; ++i) Together(1, CountForLong);
  exit(7);
}
