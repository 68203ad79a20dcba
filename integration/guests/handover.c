// Output that the lane hands over to a helper: replies, and writes to the disk.
#include <dirent.h>
#include <sched.h>
#include <sys/uio.h>

#include "integration/guests/loopback.h"

enum { kClients = 8, kReplies = 300 };

// Each byte gets the next number as its reply, after some work. The last is followed by a close.
THREAD(Answer) {
  const int client = (int)(long)argument;
  for (long number = 0; number < kReplies; ++number) {
    GetByte(client);
    for (volatile int work = 0; work < 60000; ++work) {
    }
    CHECK_EQ(write(client, &number, sizeof number), sizeof number);
  }
  OK(close(client));
  return NULL;
}

static int KernelThreads(void) {
  struct dirent** entries;
  return MUST(scandir("/proc/self/task", &entries, NULL, NULL)) - 2;
}

// numbers PORT
SCENARIO(numbers) {
  const int listener = BindLoopback(SOCK_STREAM, atoi(guest_argv[2]));
  OK(listen(listener, kClients));
  puts("ready");
  pthread_t threads[kClients];
  for (int i = 0; i < kClients; ++i) {
    threads[i] = Spawn(Answer, (void*)MUST(accept(listener, NULL, NULL)));
  }
  for (int i = 0; i < kClients; ++i) Join(threads[i]);
  printf("%s\n", KernelThreads() > 1 ? "helped" : "alone");
}

// Half of the clients have several requests on their way at once.
THREAD(Ask) {
  const int server = MUST(socket(AF_INET, SOCK_STREAM, 0));
  const struct sockaddr_in address = Loopback(atoi(guest_argv[2]));
  OK(connect(server, &address, sizeof address));
  const int batch = (long)argument % 2 == 0 ? 1 : 3;
  long number;
  for (long expected = 0; expected < kReplies; ++expected) {
    if (expected % batch == 0) CHECK_EQ(write(server, "???", batch), batch);
    CHECK_EQ(recv(server, &number, sizeof number, MSG_WAITALL), sizeof number);
    CHECK_EQ(number, expected);
  }
  CHECK_EQ(read(server, &number, sizeof number), 0);
  return NULL;
}

// count PORT
SCENARIO(count) { Together(kClients, Ask); }

static char page[6 << 20];
static atomic_bool writing;

THREAD(Overwrite) {
  while (!writing) sched_yield();
  for (size_t i = sizeof page; i > 0; i -= 512) page[i - 1] = 'b';
  return NULL;
}

// On one lane, no other thread runs between a write's start and the reading of its bytes.
SCENARIO(written_bytes) {
  const int file = MUST(open("file", O_RDWR | O_CREAT | O_DSYNC, 0600));
  for (int form = 0; form < 4; ++form) {
    const size_t size = form < 2 ? 1 << 16 : sizeof page;
    memset(page, 'a', sizeof page);
    writing = false;
    const pthread_t other = Spawn(Overwrite, NULL);
    char* const start = page + sizeof page - size;
    const struct iovec halves[] = {{start, size / 2}, {start + size / 2, size / 2}};
    writing = true;
    CHECK_EQ(form % 2 == 0 ? pwrite(file, start, size, 0) : pwritev(file, halves, 2, 0), size);
    Join(other);
    CHECK_EQ(pread(file, page, size, 0), size);
    CHECK(memchr(page, 'b', size) == NULL);
  }
}
