// A transfer far larger than a pipe's or a socket's buffer.
#pragma once

#include "integration/guests/scenario.h"

enum { kBulkSize = 4 << 20 };

static inline const char* Bulk(void) {
  char* bytes = malloc(kBulkSize);
  for (int i = 0; i < kBulkSize; ++i) bytes[i] = (char)(i % 251);
  return bytes;
}

// Writes it all in one call to the descriptor that `fd` points to, and closes that.
static inline void* WriteBulk(void* fd) {
  CHECK_EQ(write(*(int*)fd, Bulk(), kBulkSize), kBulkSize);
  OK(close(*(int*)fd));
  return NULL;
}

static inline void ReadBulk(int fd) {
  static char buffer[50000];
  const char* expected = Bulk();
  long total = 0;
  for (long size; (size = MUST(read(fd, buffer, sizeof buffer))) > 0; total += size) {
    CHECK(total + size <= kBulkSize);
    OK(memcmp(buffer, expected + total, size));
  }
  CHECK_EQ(total, kBulkSize);
}
