#pragma once

#include <sys/auxv.h>

#include "integration/guests/scenario.h"

// Reads the time as older Go programs and static glibc do: from the vsyscall page, if there is no
// vDSO.
static inline long MicrosecondsWithoutVdso(void) {
  int (*get_time)(struct timeval*, void*) = gettimeofday;
  time_t (*get_seconds)(time_t*) = time;
  if (getauxval(AT_SYSINFO_EHDR) == 0) {
    get_time = (typeof(get_time))0xffffffffff600000;
    get_seconds = (typeof(get_seconds))0xffffffffff600400;
  }
  struct timeval now;
  OK(get_time(&now, NULL));
  CHECK(labs(get_seconds(NULL) - now.tv_sec) < 600);
  return now.tv_usec;
}
