// The guest of the recordings in this folder. It has no C library, so that they hold only our code.
// It uses what the order of a journal depends on: threads, locks, slices, sleeps, a connection with
// held replies, the disk, a signal, a child, clocks and random bytes.
#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <x86intrin.h>

enum { kThreads = 3, kRequests = 40 };

static long Call(long number, long first, long second, long third, long fourth) {
  register long r10 __asm__("r10") = fourth;
  register long r8 __asm__("r8") = 0;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8)
                   : "rcx", "r11", "memory");
  return number;
}

static atomic_int mutex, finished;
static unsigned long digest;

// samerun knows these two by their names.
__attribute__((noinline, noclone)) void pthread_mutex_lock(atomic_int* word) {
  while (atomic_exchange(word, 1) != 0) Call(SYS_futex, (long)word, FUTEX_WAIT_PRIVATE, 1, 0);
}

__attribute__((noinline, noclone)) void pthread_mutex_unlock(atomic_int* word) {
  *word = 0;
  Call(SYS_futex, (long)word, FUTEX_WAKE_PRIVATE, 1, 0);
}

static void Stir(unsigned long value) {
  pthread_mutex_lock(&mutex);
  digest = digest * 31 + value;
  pthread_mutex_unlock(&mutex);
}

static struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {0x0100007f}};

static void Client(void) {
  static atomic_int started;
  const int self = ++started;
  for (int i = 0; i < 2000; ++i) Stir(self);
  Call(SYS_nanosleep, (long)&(struct timespec){0, 1000000L * self}, 0, 0, 0);
  const long server = Call(SYS_socket, AF_INET, SOCK_STREAM, 0, 0);
  Call(SYS_connect, server, (long)&address, sizeof address, 0);
  for (long i = 0, reply = 0; i < kRequests; ++i) {
    Call(SYS_write, server, (long)"?", 1, 0);
    Call(SYS_read, server, (long)&reply, sizeof reply, 0);
    Stir(reply + self);
  }
  Call(SYS_close, server, 0, 0, 0);
  ++finished;
  Call(SYS_exit, 0, 0, 0, 0);
}

static void Spawn(char* stack_end) {
  long result = SYS_clone;
  __asm__ volatile("syscall; test %%eax, %%eax; jnz 1f; call *%%rbx; 1:"
                   : "+a"(result)
                   : "D"(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD),
                     "S"(stack_end), "b"(Client)
                   : "rcx", "r11", "memory");
}

static void Serve(long listener) {
  const long client = Call(SYS_accept, listener, 0, 0, 0);
  for (long request = 0, random = 0; Call(SYS_read, client, (long)&request, 1, 0) == 1;) {
    struct timespec now = {0};
    Call(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&now, 0, 0);
    Call(SYS_getrandom, (long)&random, sizeof random, 0, 0);
    random += now.tv_nsec + (long)__rdtsc();
    Call(SYS_write, client, (long)&random, sizeof random, 0);
  }
}

__attribute__((force_align_arg_pointer)) void Start(void) {
  const long listener = Call(SYS_socket, AF_INET, SOCK_STREAM, 0, 0);
  Call(SYS_bind, listener, (long)&address, sizeof address, 0);
  Call(SYS_getsockname, listener, (long)&address, (long)&(socklen_t){sizeof address}, 0);
  Call(SYS_listen, listener, kThreads, 0, 0);
  const long child = Call(SYS_fork, 0, 0, 0, 0);
  if (child == 0) Call(SYS_pause, 0, 0, 0, 0);
  _Alignas(16) static char stacks[kThreads][4096];
  for (int i = 0; i < kThreads; ++i) Spawn(stacks[i] + sizeof stacks[i]);
  for (int i = 0; i < kThreads; ++i) Serve(listener);
  while (finished < kThreads) _mm_pause();
  Call(SYS_fsync, Call(SYS_open, (long)".", O_RDONLY, 0, 0), 0, 0, 0);
  int status = 0;
  Call(SYS_kill, child, SIGTERM, 0, 0);
  Call(SYS_wait4, child, (long)&status, 0, 0);
  char text[17] = {[16] = '\n'};
  for (int i = 0; i < 16; ++i) text[i] = "0123456789abcdef"[digest >> 4 * i & 15];
  Call(SYS_write, 1, (long)text, sizeof text, 0);
  Call(SYS_exit_group, status, 0, 0, 0);
}
