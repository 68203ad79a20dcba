// Pipes, files, locks and mappings. Files go into the current directory.
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "integration/guests/bulk.h"
#include "integration/guests/scenario.h"

static int channel[2];

SCENARIO(pipe_large_write) {
  OK(pipe(channel));
  const pthread_t writer = Spawn(WriteBulk, &channel[1]);
  ReadBulk(channel[0]);
  Join(writer);
}

static void WriteBulkToChannel(void) { WriteBulk(&channel[1]); }

SCENARIO(pipe_between_processes) {
  OK(pipe(channel));
  const pid_t writer = Fork(WriteBulkToChannel);
  OK(close(channel[1]));
  ReadBulk(channel[0]);
  OK(Reap(writer));
}

SCENARIO(pipe_nonblocking) {
  OK(pipe(channel));
  CHECK_EQ(fcntl(channel[0], F_GETFL) & O_NONBLOCK, 0);
  const int copy = MUST(dup(channel[0]));
  OK(fcntl(channel[0], F_SETFL, O_NONBLOCK));
  OK(ioctl(channel[1], FIONBIO, &(int){1}));
  char byte;
  FAILS(read(copy, &byte, 1), EAGAIN);
  const long written = MUST(write(channel[1], Bulk(), kBulkSize));
  CHECK(written < kBulkSize);
  FAILS(write(channel[1], "x", 1), EAGAIN);
  int waiting;
  OK(ioctl(copy, FIONREAD, &waiting));
  CHECK_EQ(waiting, written);
}

THREAD(EchoEvents) {
  for (int i = 0; i < 100; ++i) {
    eventfd_t value;
    OK(eventfd_read(channel[0], &value));
    OK(eventfd_write(channel[1], value));
  }
  return NULL;
}

SCENARIO(eventfd) {
  channel[0] = MUST(eventfd(0, 0));
  channel[1] = MUST(eventfd(0, EFD_SEMAPHORE));
  const pthread_t echo = Spawn(EchoEvents, NULL);
  for (int i = 0; i < 200; ++i) {
    eventfd_t value;
    if (i % 2 == 0) OK(eventfd_write(channel[0], 2));
    OK(eventfd_read(channel[1], &value));
    CHECK_EQ(value, 1);
  }
  Join(echo);
}

THREAD(WriteToFifo) {
  int fd = MUST(open("fifo", O_WRONLY));
  return WriteBulk(&fd);
}

SCENARIO(fifo) {
  OK(mkfifo("fifo", 0600));
  FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
  const pthread_t writer = Spawn(WriteToFifo, NULL);
  ReadBulk(MUST(open("fifo", O_RDONLY)));
  Join(writer);
}

static int OpenFile(void) { return MUST(open("file", O_RDWR | O_CREAT, 0600)); }

static int Flock(int fd, bool wait) { return flock(fd, wait ? LOCK_EX : LOCK_EX | LOCK_NB); }

static int RecordLock(int fd, bool wait) {
  return fcntl(fd, wait ? F_SETLKW : F_SETLK, &(struct flock){.l_type = F_WRLCK});
}

static void CheckLockBetweenProcesses(int (*lock)(int fd, bool wait)) {
  OK(pipe(channel));
  const int held = OpenFile();
  OK(lock(held, true));
  const pid_t child = MUST(fork());
  if (child == 0) {
    OK(close(held));
    const int fd = OpenFile();
    FAILS(lock(fd, false), EAGAIN);
    PutByte(channel[1], 'w');
    OK(lock(fd, true));
    _exit(GetByte(fd));
  }
  GetByte(channel[0]);
  SleepMs(5);
  PutByte(held, 8);
  OK(close(held));
  CHECK_EQ(Reap(child), 8);
}

SCENARIO(flock) { CheckLockBetweenProcesses(Flock); }
SCENARIO(record_lock) { CheckLockBetweenProcesses(RecordLock); }

THREAD(SendFile) {
  const int fd = OpenFile();
  for (off_t offset = 0; offset < kBulkSize;) MUST(sendfile(channel[1], fd, &offset, kBulkSize));
  OK(close(channel[1]));
  return NULL;
}

SCENARIO(sendfile) {
  WriteBulk(&(int){OpenFile()});
  OK(pipe(channel));
  const pthread_t sender = Spawn(SendFile, NULL);
  ReadBulk(channel[0]);
  Join(sender);
}

THREAD(AppendAndSync) {
  const int fd = MUST(open("file", O_WRONLY | O_APPEND | (argument ? 0 : O_DSYNC)));
  for (int i = 0; i < 4; ++i) {
    CHECK_EQ(writev(fd, (struct iovec[]){{"a", 1}, {"bc", 2}}, 2), 3);
    OK(i % 2 ? fsync(fd) : fdatasync(fd));
  }
  return NULL;
}

SCENARIO(fsync_from_many_threads) {
  const int fd = OpenFile();
  Together(4, AppendAndSync);
  struct stat status;
  OK(fstat(fd, &status));
  CHECK_EQ(status.st_size, 4 * 4 * 3);
  char first, rest[2];
  CHECK_EQ(preadv(fd, (struct iovec[]){{&first, 1}, {rest, 2}}, 2, 45), 3);
  CHECK(first == 'a' && rest[1] == 'c');
}

static volatile char* MapFile(int fd, int sharing) {
  char* memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, sharing, fd, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

SCENARIO(mmap_private) {
  const int fd = OpenFile();
  CHECK_EQ(pwrite(fd, "ab", 2, 0), 2);
  volatile char* view = MapFile(fd, MAP_PRIVATE);
  view[0] = 'x';
  CHECK(view[1] == 'b' && view[2] == 0);
  CHECK_EQ(GetByte(fd), 'a');
  OK(madvise((void*)view, 4096, MADV_DONTNEED));
  CHECK_EQ(view[0], 'a');
}

static volatile char* shared_view;

static void WriteToSharedView(void) { shared_view[1] = 'c'; }

SCENARIO(mmap_shared) {
  const int fd = OpenFile();
  OK(ftruncate(fd, 4096));
  shared_view = MapFile(fd, MAP_SHARED);
  const volatile char* second_view = MapFile(fd, MAP_SHARED);
  shared_view[0] = 'p';
  OK(Reap(Fork(WriteToSharedView)));
  CHECK(second_view[0] == 'p' && second_view[1] == 'c');
  OK(msync((void*)shared_view, 4096, MS_SYNC));
  CHECK_EQ(GetByte(fd), 'p');
}

SCENARIO(mmap_shared_sees_a_write) {
  const int fd = OpenFile();
  OK(ftruncate(fd, 4096));
  const volatile char* view = MapFile(fd, MAP_SHARED);
  CHECK_EQ(view[9], 0);
  CHECK_EQ(pwrite(fd, "w", 1, 9), 1);
  CHECK_EQ(view[9], 'w');
}

SCENARIO(mremap_and_huge_reservation) {
  char* memory = MapAnonymous(4096, MAP_PRIVATE);
  memory[0] = 'm';
  memory = mremap(memory, 4096, 1 << 24, MREMAP_MAYMOVE);
  CHECK(memory != MAP_FAILED && memory[0] == 'm');
  const size_t huge = 8UL << 40;
  memory = mmap(NULL, huge, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(memory != MAP_FAILED);
  OK(munmap(memory, huge));
}

SCENARIO(bad_arguments) {
  OK(pipe(channel));
  PutByte(channel[1], 'x');
  FAILS(syscall(SYS_read, channel[0], 8L, 1L), EFAULT);
  FAILS(syscall(SYS_write, channel[1], 8L, 1L), EFAULT);
  FAILS(syscall(SYS_nanosleep, 8L, 0L), EFAULT);
  FAILS(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, 8L), EFAULT);
  FAILS(write(-1, "x", 1), EBADF);
  FAILS(write(999, "x", 1), EBADF);
}

SCENARIO(unknown_syscall) {
  FAILS(syscall(1000), ENOSYS);
  FAILS(syscall(100000), ENOSYS);
}
