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
    OK(pthread_mutex_lock(&mutex));
    if (request == 'r') Together(2, CountRarity);
    OK(pthread_mutex_unlock(&mutex));
    ++*served;
    OK(sem_post(&asked));
    OK(sem_wait(&counted));
  }
}
