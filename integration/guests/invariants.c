// Programs whose atomic sets are known. Those named split_* give up a lock midway.
#include "scenario.h"

#define SEPARATE __attribute__((noipa))
#define LOCKED(mutex) \
  for (int done = pthread_mutex_lock(mutex); !done; done = 1, pthread_mutex_unlock(mutex))

enum { kRounds = 40 };
pthread_mutex_t lock, other_lock, third_lock;
long sum, count, hits, misses, checking, savings, operations;

// Runs three threads that each call `step` for every round.
static void (*each_round)(long thread, int round);
THREAD(Work) {
  for (int round = 0; round < kRounds; ++round) each_round((long)argument, round);
  return NULL;
}
#define ROUNDS(name)                                \
  static void Round_##name(long thread, int round); \
  SCENARIO(name) {                                  \
    each_round = Round_##name;                      \
    Together(3, Work);                              \
  }                                                 \
  static void Round_##name(__attribute__((unused)) long thread, __attribute__((unused)) int round)

SEPARATE void Add(long value) { LOCKED(&lock) sum += value, ++count; }
SEPARATE void Count(pthread_mutex_t* mutex, long* counter) { LOCKED(mutex)++* counter; }

ROUNDS(average) { Add(round); }

ROUNDS(unrelated) {
  LOCKED(&lock)++ hits;
  LOCKED(&lock)++ misses;
}

ROUNDS(stray) {
  Add(round);
  Count(&lock, &hits);
  if (thread == 1 && round == 7) LOCKED(&lock) hits += count;
}

SEPARATE void Transfer(long amount) { LOCKED(&other_lock) checking -= amount, savings += amount; }

ROUNDS(two_pairs) {
  Add(round);
  Transfer(round);
}

ROUNDS(statistic) {
  LOCKED(&lock) {
    sum += round, ++count;
    Count(&third_lock, &operations);
  }
  LOCKED(&other_lock) {
    checking -= round, savings += round;
    Count(&third_lock, &operations);
  }
}

struct {
  int head, tail, used, slots[8];
} ring;
pthread_cond_t changed;

ROUNDS(ring) {
  for (int i = 0; i < (thread == 0 ? 2 : 1); ++i) {
    LOCKED(&lock) {
      while (ring.used == (thread == 0 ? 8 : 0)) pthread_cond_wait(&changed, &lock);
      if (thread == 0) {
        ring.slots[ring.tail++ % 8] = round, ++ring.used;
      } else {
        CHECK(ring.slots[ring.head++ % 8] >= 0), --ring.used;
      }
      pthread_cond_broadcast(&changed);
    }
  }
}

pthread_rwlock_t range_lock;
struct {
  long low, high;
} range;

ROUNDS(readers) {
  OK(thread == 0 ? pthread_rwlock_wrlock(&range_lock) : pthread_rwlock_rdlock(&range_lock));
  if (thread == 0) range.low = round, range.high = 2 * round;
  CHECK(range.low <= range.high);
  OK(pthread_rwlock_unlock(&range_lock));
}

volatile long x, y;
ROUNDS(no_lock) { x = round, y = -round; }

struct Account {
  pthread_mutex_t lock;
  long balance, entries;
};
struct Account* accounts[4];

THREAD(Deposit) {
  for (int i = 0; i < kRounds; ++i) {
    struct Account* account = accounts[i % 4];
    LOCKED(&account->lock) account->balance += i, ++account->entries;
  }
  return NULL;
}
SCENARIO(accounts) {
  for (int i = 0; i < 4; ++i) accounts[i] = calloc(1, sizeof(struct Account));
  Together(3, Deposit);
}

struct List {
  int size;
  long* elements;
};
struct Manager {
  pthread_mutex_t lock;
  struct List* urls;
};

SEPARATE struct List* NewList(void) {
  struct List* list = calloc(1, sizeof *list);
  list->elements = calloc(3 * kRounds, sizeof(long));
  return list;
}
SEPARATE int Size(const struct List* list) { return list->size; }
SEPARATE void Append(struct List* list, long element) { list->elements[list->size++] = element; }
SEPARATE long RemoveLast(struct List* list) { return list->elements[--list->size]; }
SEPARATE bool HasNextUrl(struct Manager* manager) { return Size(manager->urls) > 0; }
SEPARATE long NextUrl(struct Manager* manager) { return RemoveLast(manager->urls); }

THREAD(Fill) {
  for (int i = 0; i < kRounds; ++i) LOCKED(&lock) Append(argument, i);
  return NULL;
}
SCENARIO(list) {
  struct List* list = NewList();
  const pthread_t threads[] = {Spawn(Fill, list), Spawn(Fill, list)};
  Join(threads[0]), Join(threads[1]);
}

THREAD(Download) {
  struct Manager* manager = argument;
  for (long url = 0; url >= 0; sched_yield()) {
    LOCKED(&manager->lock) url = HasNextUrl(manager) ? NextUrl(manager) : -1;
  }
  return NULL;
}
SCENARIO(downloads) {
  struct Manager* manager = calloc(1, sizeof *manager);
  manager->urls = NewList();
  for (int i = 0; i < kRounds; ++i) Append(manager->urls, i);
  const pthread_t threads[] = {Spawn(Download, manager), Spawn(Download, manager)};
  Join(threads[0]), Join(threads[1]);
}

// These pass when each thread runs until it blocks.

SEPARATE long Length(void) {
  long length = 0;
  LOCKED(&lock) length = count;
  return length;
}
SEPARATE void CopyAll(void) {
  const long length = Length();
  LOCKED(&lock) CHECK(length <= count);
}
THREAD(CopyOrClear) {
  if (argument == NULL) CopyAll();
  if (argument != NULL) LOCKED(&lock) count = 0;
  return NULL;
}
SCENARIO(split_length) {
  count = 3;
  Together(2, CopyOrClear);
}

SEPARATE void Move(long amount) {
  LOCKED(&lock) checking -= amount;
  LOCKED(&other_lock) savings += amount;
}
THREAD(MoveOrAudit) {
  for (int i = 0; i < 3; ++i) {
    if (argument == NULL) Move(5);
    if (argument != NULL) LOCKED(&lock) LOCKED(&other_lock) CHECK_EQ(checking + savings, 0);
  }
  return NULL;
}
SCENARIO(split_transfer) { Together(2, MoveOrAudit); }

// The unit cannot go on until another thread has been inside.
THREAD(AskOrAnswer) {
  if (argument != NULL) LOCKED(&lock)++ count;
  if (argument != NULL) return NULL;
  const long before = Length();
  for (int i = 0; i < 3; ++i) sched_yield();
  if (guest_argv[2] != NULL) Join(Spawn(AskOrAnswer, &count));
  LOCKED(&lock) count += before;
  return NULL;
}
SCENARIO(split_on_purpose) { Together(2, AskOrAnswer); }

// Midway, the unit needs a lock whose owner waits to come in.
THREAD(CrossOrHold) {
  if (argument != NULL) LOCKED(&other_lock) LOCKED(&lock)++ count;
  if (argument != NULL) return NULL;
  const long before = Length();
  for (int i = 0; i < 3; ++i) sched_yield();
  LOCKED(&other_lock) LOCKED(&lock) count += before;
  return NULL;
}
SCENARIO(split_in_a_cycle) { Together(2, CrossOrHold); }

// Loses updates if threads come between its two sections, on one lane or several. With an
// argument, its steps are so long that they go to another lane even if no other thread can run.
THREAD(CountSlowly) {
  const int spins = guest_argv[2] != NULL ? 10000000 : 500000;
  for (int i = 0; i < 5; ++i) {
    const long before = Length();
    sched_yield();
    for (volatile int spin = 0; spin < spins; spin = spin + 1) continue;
    LOCKED(&lock) count = before + 1;
  }
  return NULL;
}
SCENARIO(split_counter) {
  do {
    count = 0;
    Together(2, CountSlowly);
    puts(count == 10 ? "kept" : "lost");
    SleepMs(10);
  } while (access("again", F_OK) == 0);
}
