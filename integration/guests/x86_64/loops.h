// Loops whose exact instructions matter.
#pragma once

static inline void Pause(void) { __asm__ volatile("pause"); }

// At the loop's head, every register and flag is the same in every round.
static inline void CountInMemoryUntil(const volatile int* stop, volatile long* counter) {
  __asm__ volatile("1: incq %0; cmpl $0, %1; je 1b" : "+m"(*counter) : "m"(*stop) : "cc");
}

// The inner loop counts in a register and the outer one only in memory. Returns the inner count.
static inline long CountInNestedLoopsUntil(const volatile int* stop, volatile long* counter) {
  long inner;
  __asm__ volatile(
      "1: incq %0; mov $100000, %1\n"
      "2: cmpl $0, %2; jne 3f; dec %1; jnz 2b; jmp 1b\n"
      "3:"
      : "+m"(*counter), "=&r"(inner)
      : "m"(*stop)
      : "cc");
  return inner;
}
