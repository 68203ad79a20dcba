// poll, select and epoll.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/socket.h>

#include "integration/guests/scenario.h"

static int pair[2];

static void OpenPair(void) { OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair)); }

THREAD(WriteSoon) {
  SleepMs(3);
  PutByte(pair[1], 'x');
  return NULL;
}

static void WriteFromAnotherThread(void) { OK(pthread_detach(Spawn(WriteSoon, NULL))); }

SCENARIO(poll) {
  OpenPair();
  struct pollfd fds[] = {{pair[0], POLLIN, 0}, {-1, POLLIN, 0}, {pair[1], POLLOUT, 0}, {99, 0, 0}};
  CHECK_EQ(poll(fds, 2, 3), 0);
  CHECK_EQ(poll(fds, 4, 0), 2);
  CHECK(fds[0].revents == 0 && fds[2].revents == POLLOUT && fds[3].revents == POLLNVAL);
  WriteFromAnotherThread();
  CHECK_EQ(poll(fds, 2, -1), 1);
  CHECK_EQ(fds[0].revents, POLLIN);
  GetByte(pair[0]);
  OK(close(pair[1]));
  CHECK_EQ(poll(fds, 1, -1), 1);
  CHECK(fds[0].revents & POLLHUP);
}

static int SelectReadable(int fd, struct timeval* timeout) {
  fd_set readable;
  FD_ZERO(&readable);
  FD_SET(fd, &readable);
  const int count = select(fd + 1, &readable, NULL, NULL, timeout);
  if (count >= 0) CHECK_EQ(FD_ISSET(fd, &readable), count);
  return count;
}

SCENARIO(select) {
  OpenPair();
  struct timeval timeout = {0, 3000};
  CHECK_EQ(SelectReadable(pair[0], &timeout), 0);
  CHECK_EQ(timeout.tv_usec, 0);
  WriteFromAnotherThread();
  CHECK_EQ(SelectReadable(pair[0], NULL), 1);
  FAILS(SelectReadable(50, NULL), EBADF);
}

static int Control(int epoll, int operation, int fd, unsigned events) {
  return epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.u64 = ~(uint64_t)fd}});
}

static int Watch(int fd, unsigned events) {
  const int epoll = MUST(epoll_create1(0));
  OK(Control(epoll, EPOLL_CTL_ADD, fd, events));
  return epoll;
}

// The one descriptor that is ready, or -1.
static int Ready(int epoll, int timeout_ms) {
  struct epoll_event events[4];
  const long count = MUST(epoll_wait(epoll, events, 4, timeout_ms));
  CHECK(count <= 1);
  return count == 0 ? -1 : (int)~events[0].data.u64;
}

// Returns an epoll set that has just reported pair[0], whose byte is still unread.
static int ReportOnce(unsigned mode) {
  OpenPair();
  const int epoll = Watch(pair[0], EPOLLIN | mode);
  CHECK_EQ(Ready(epoll, 2), -1);
  WriteFromAnotherThread();
  CHECK_EQ(Ready(epoll, -1), pair[0]);
  return epoll;
}

SCENARIO(epoll_level) {
  const int epoll = ReportOnce(0);
  CHECK_EQ(Ready(epoll, 0), pair[0]);
  GetByte(pair[0]);
  CHECK_EQ(Ready(epoll, 0), -1);
}

SCENARIO(epoll_edge) {
  const int epoll = ReportOnce(EPOLLET);
  CHECK_EQ(Ready(epoll, 2), -1);
  PutByte(pair[1], 'y');
  CHECK_EQ(Ready(epoll, -1), pair[0]);
  CHECK_EQ(Ready(epoll, 0), -1);
}

SCENARIO(epoll_oneshot) {
  const int epoll = ReportOnce(EPOLLONESHOT);
  PutByte(pair[1], 'y');
  CHECK_EQ(Ready(epoll, 2), -1);
  OK(Control(epoll, EPOLL_CTL_MOD, pair[0], EPOLLIN | EPOLLONESHOT));
  CHECK_EQ(Ready(epoll, -1), pair[0]);
}

SCENARIO(epoll_nested) {
  OpenPair();
  const int inner = Watch(pair[0], EPOLLIN), outer = Watch(inner, EPOLLIN);
  WriteFromAnotherThread();
  CHECK_EQ(Ready(outer, -1), inner);
  CHECK_EQ(SelectReadable(outer, NULL), 1);
  CHECK_EQ(Ready(inner, 0), pair[0]);
  GetByte(pair[0]);
  CHECK_EQ(Ready(outer, 0), -1);
}

SCENARIO(epoll_exclusive) {
  const int outer = MUST(epoll_create1(0));
  const int counter = MUST(eventfd(1, 0));
  struct epoll_event plain = {.events = EPOLLIN};
  struct epoll_event exclusive = {.events = EPOLLIN | EPOLLEXCLUSIVE};
  FAILS(epoll_ctl(outer, EPOLL_CTL_MOD, counter, &exclusive), EINVAL);
  FAILS(epoll_ctl(outer, EPOLL_CTL_ADD, MUST(epoll_create1(0)), &exclusive), EINVAL);
  OK(epoll_ctl(outer, EPOLL_CTL_ADD, counter, &exclusive));
  FAILS(epoll_ctl(outer, EPOLL_CTL_MOD, counter, &plain), EINVAL);
  CHECK_EQ(epoll_wait(outer, &plain, 1, kLongMs), 1);
  CHECK_EQ(plain.events, EPOLLIN);
}

SCENARIO(epoll_forgets_closed_descriptors) {
  const int epoll = ReportOnce(0);
  FAILS(Control(epoll, EPOLL_CTL_ADD, pair[0], EPOLLIN), EEXIST);
  OK(close(pair[0]));
  CHECK_EQ(Ready(epoll, 0), -1);
  OpenPair();
  FAILS(Control(epoll, EPOLL_CTL_DEL, pair[0], 0), ENOENT);
  OK(Control(epoll, EPOLL_CTL_ADD, pair[0], EPOLLOUT));
  CHECK_EQ(Ready(epoll, -1), pair[0]);
}

THREAD(AwaitPair) {
  CHECK_EQ(Ready((int)(long)argument, -1), pair[0]);
  return NULL;
}

SCENARIO(epoll_add_wakes_a_waiter) {
  OpenPair();
  const long epoll = MUST(epoll_create1(0));
  const pthread_t waiter = Spawn(AwaitPair, (void*)epoll);
  WriteSoon(NULL);
  OK(Control((int)epoll, EPOLL_CTL_ADD, pair[0], EPOLLIN));
  Join(waiter);
}

SCENARIO(zero_timeouts_make_progress) {
  OpenPair();
  const int epoll = Watch(pair[0], EPOLLIN);
  WriteFromAnotherThread();
  while (Ready(epoll, 0) < 0) continue;
  GetByte(pair[0]);
  WriteFromAnotherThread();
  while (recv(pair[0], &(char){0}, 1, MSG_DONTWAIT) < 0) CHECK_EQ(errno, EAGAIN);
}
