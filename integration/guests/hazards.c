// Programs that pass, with no race, when each thread runs until it blocks. Those named safe_* do so
// in every order; the others have a race or a deadlock in some other.
#include "loopback.h"
#include "scenario.h"

#define SEPARATE __attribute__((noipa))
#define LOCKED(mutex) \
  for (int done = pthread_mutex_lock(mutex); !done; done = 1, pthread_mutex_unlock(mutex))

pthread_mutex_t first, second, third, gate;
pthread_cond_t changed;
volatile long data, visits, ready;
long* volatile mailbox;

// Runs the body in so many threads, which have their numbers in `me`.
#define THREADS(name, count)                                       \
  static void Body_##name(long me);                                \
  THREAD(Run_##name) { return Body_##name((long)argument), NULL; } \
  SCENARIO(name) { Together(count, Run_##name); }                  \
  static void Body_##name(long me)

SEPARATE void Visit(void) {
  pthread_mutex_lock(&gate);
  visits = visits + 1;
  pthread_mutex_unlock(&gate);
}

THREADS(lucky_lock, 2) {
  if (me == 0) data = 1;
  Visit();
  if (me == 1) data = 2;
}

THREADS(safe_flag, 2) {
  long seen = 0;
  if (me == 0) data = 1;
  LOCKED(&gate) seen = me == 0 ? (ready = 1, 0) : ready;
  if (seen != 0) data = 2;
}

THREADS(safe_mailbox, 2) {
  long* letter = me == 0 ? calloc(1, sizeof(long)) : NULL;
  if (me == 0) *(volatile long*)letter = 7;
  LOCKED(&gate) {
    while (me == 1 && mailbox == NULL) pthread_cond_wait(&changed, &gate);
    long* const found = mailbox;
    mailbox = letter;
    letter = found;
    pthread_cond_signal(&changed);
  }
  if (me == 1) *(volatile long*)letter = 8;
}

THREADS(safe_last_one_out, 2) {
  bool last = false;
  if (me == 0) data = 1;
  LOCKED(&gate) if (++ready == 2) last = true, puts("last");
  if (last && me == 1) data = 2;
}

SEPARATE void Nest(pthread_mutex_t* outer, pthread_mutex_t* inner) {
  LOCKED(outer) LOCKED(inner) Visit();
}

THREADS(inversion, 2) { me == 0 ? Nest(&first, &second) : Nest(&second, &first); }

THREADS(ring_of_three, 3) {
  pthread_mutex_t* const locks[] = {&first, &second, &third};
  Nest(locks[me], locks[(me + 1) % 3]);
}

THREADS(safe_gated, 2) { LOCKED(&third) Body_inversion(me); }

THREADS(safe_tried, 2) {
  if (me == 0) return Nest(&first, &second);
  LOCKED(&second) if (pthread_mutex_trylock(&first) == 0) pthread_mutex_unlock(&first);
}

SCENARIO(safe_joined) {
  Join(Spawn(Run_inversion, (void*)0));
  Join(Spawn(Run_inversion, (void*)1));
}

// A server whose two kinds of request nest two locks in opposite orders.
THREAD(Serve) {
  const int client = (int)(long)argument;
  Visit();
  for (char kind = 0; read(client, &kind, 1) == 1; PutByte(client, kind)) {
    Body_inversion(kind != 'a');
  }
  return NULL;
}
SCENARIO(server) {
  const int listener = BindLoopback(SOCK_STREAM, atoi(guest_argv[2]));
  OK(listen(listener, 2));
  puts("listening");
  const pthread_t workers[] = {Spawn(Serve, (void*)(long)MUST(accept(listener, NULL, NULL))),
                               Spawn(Serve, (void*)(long)MUST(accept(listener, NULL, NULL)))};
  Join(workers[0]), Join(workers[1]);
}

// Sends one kind of request on each of two connections.
SCENARIO(client) {
  const struct sockaddr_in address = Loopback(atoi(guest_argv[2]));
  int fds[2];
  for (int i = 0; i < 2; ++i) {
    fds[i] = MUST(socket(AF_INET, SOCK_STREAM, 0));
    OK(connect(fds[i], &address, sizeof address));
  }
  for (int i = 0; i < 6; ++i) PutByte(fds[i % 2], guest_argv[3][0]), GetByte(fds[i % 2]);
}
