// A lock-free stack with an elimination slot, after Hendler, Shavit and Yerushalmi. A push and a
// pop that both lose the race for the top may meet in the slot and cancel out.
//
// The top carries a version, so the stack itself is right. The slot does not, and offers are
// recycled: a pop that has read an offer's value can claim a later offer in the same place. That
// takes seven threads: five pushes that make offers, the pop, and one that makes the first of them
// lose.
#include "integration/guests/scenario.h"

enum { kPushers = 5, kPoppers = 2, kFilled = 3, kValues = kPushers + kFilled, kPatience = 2 };

// A node is named by its value, from 1 up. The top is a node in its low byte, and a version.
static atomic_int top;
static int below[kValues + 1];

struct Offer {
  atomic_bool in_use;
  volatile int value;
};
static struct Offer offers[kPushers];
static _Atomic(struct Offer*) slot;
static atomic_int offers_made;
static int ring_size = kPushers;
static int popped[kPoppers];

static bool Replace(int seen, int node) {
  return atomic_compare_exchange_strong(&top, &seen, (seen | 0xff) + 1 + node);
}

// True if a pop took the value.
static bool Offer(int value) {
  struct Offer* offer = &offers[offers_made++ % ring_size];
  if (atomic_exchange(&offer->in_use, true)) return false;
  offer->value = value;
  struct Offer* expected = NULL;
  bool taken = false;
  if (atomic_compare_exchange_strong(&slot, &expected, offer)) {
    for (int i = 0; i < kPatience && slot == offer; ++i) {
    }
    expected = offer;
    taken = !atomic_compare_exchange_strong(&slot, &expected, NULL);
  }
  offer->in_use = false;
  return taken;
}

static void Push(int value) {
  for (bool first = true;; first = false) {
    const int seen = top;
    below[value] = seen & 0xff;
    if (Replace(seen, value) || (first && Offer(value))) return;
  }
}

// 0 if the stack is empty.
static int Pop(void) {
  for (;;) {
    const int seen = top;
    if ((seen & 0xff) == 0 || Replace(seen, below[seen & 0xff])) return seen & 0xff;
    struct Offer* offer = slot;
    if (offer == NULL) continue;
    const int value = offer->value;
    if (atomic_compare_exchange_strong(&slot, &offer, NULL)) return value;
  }
}

THREAD(PushOrPop) {
  const long who = (long)argument;
  if (who < kPushers) {
    Push(kFilled + 1 + (int)who);
  } else {
    popped[who - kPushers] = Pop();
  }
  return NULL;
}

static void CheckThatEachValueComesOutOnce(void) {
  for (int value = 1; value <= kFilled; ++value) Push(value);
  Together(kPushers + kPoppers, PushOrPop);
  int counts[kValues + 1] = {0};
  for (int i = 0; i < kPoppers; ++i) ++counts[popped[i]];
  for (int value = Pop(); value != 0; value = Pop()) ++counts[value];
  for (int value = 1; value <= kValues; ++value) CHECK_EQ(counts[value], 1);
}

SCENARIO(fresh_offers) { CheckThatEachValueComesOutOnce(); }

SCENARIO(recycled_offers) {
  ring_size = kPushers - 1;
  CheckThatEachValueComesOutOnce();
}
