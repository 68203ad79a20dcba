// Sockets with both ends inside the guest.
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include "integration/guests/bulk.h"
#include "integration/guests/loopback.h"

static int pair[2], listener, family;

static void ListenOnTcp(void) {
  family = AF_INET;
  listener = BindLoopback(SOCK_STREAM, 0);
  OK(listen(listener, 16));
}

// pair[0] is the accepted end.
static void TcpPair(void) {
  ListenOnTcp();
  pair[1] = MUST(socket(AF_INET, SOCK_STREAM, 0));
  OK(ConnectTo(pair[1], listener));
  pair[0] = MUST(accept(listener, NULL, NULL));
}

static void AwaitReadable(int fd) { CHECK_EQ(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1), 1); }

THREAD(AskTwentyTimes) {
  const int fd = MUST(socket(family, SOCK_STREAM, 0));
  OK(ConnectTo(fd, listener));
  for (char i = 0; i < 20; ++i) {
    PutByte(fd, i);
    CHECK_EQ(GetByte(fd), i + 1);
  }
  OK(close(fd));
  return NULL;
}

THREAD(AnswerOneClient) {
  const int fd = MUST(accept(listener, NULL, NULL));
  for (char byte; MUST(read(fd, &byte, 1)) == 1;) PutByte(fd, ++byte);
  OK(close(fd));
  return NULL;
}

THREAD(AskOrAnswer) { return (long)argument < 3 ? AnswerOneClient(NULL) : AskTwentyTimes(NULL); }

SCENARIO(tcp) {
  ListenOnTcp();
  Together(6, AskOrAnswer);
}

SCENARIO(unix_stream) {
  family = AF_UNIX;
  listener = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
  const struct sockaddr_un address = {AF_UNIX, "socket"};
  OK(bind(listener, &address, sizeof address));
  OK(listen(listener, 0));  // So small a backlog makes connect block.
  Together(6, AskOrAnswer);
}

static void Answer(void) { AnswerOneClient(NULL); }

SCENARIO(tcp_between_processes) {
  ListenOnTcp();
  const pid_t workers[] = {Fork(Answer), Fork(Answer)};
  Together(2, AskTwentyTimes);
  for (int i = 0; i < 2; ++i) OK(Reap(workers[i]));
}

static void CheckBulk(void) {
  const pthread_t writer = Spawn(WriteBulk, &pair[0]);
  ReadBulk(pair[1]);
  Join(writer);
}

SCENARIO(tcp_large_write) {
  TcpPair();
  CheckBulk();
}

SCENARIO(socketpair) {
  OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
  CheckBulk();
}

SCENARIO(nonblocking_connect) {
  ListenOnTcp();
  OK(fcntl(listener, F_SETFL, O_NONBLOCK));
  FAILS(accept(listener, NULL, NULL), EAGAIN);
  const int fd = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
  CHECK(ConnectTo(fd, listener) == 0 || errno == EINPROGRESS);
  CHECK_EQ(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1), 1);
  AwaitReadable(listener);
  char byte;
  FAILS(read(MUST(accept4(listener, NULL, NULL, SOCK_NONBLOCK)), &byte, 1), EAGAIN);
  const int deaf = BindLoopback(SOCK_STREAM, 0);
  FAILS(ConnectTo(MUST(socket(AF_INET, SOCK_STREAM, 0)), deaf), ECONNREFUSED);
}

SCENARIO(timeouts) {
  TcpPair();
  const struct timeval timeout = {0, 5000};
  OK(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout));
  OK(setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout));
  char byte;
  FAILS(read(pair[0], &byte, 1), EAGAIN);
  FAILS(accept(listener, NULL, NULL), EAGAIN);
  OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
  OK(setsockopt(pair[0], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout));
  CHECK(MUST(write(pair[0], Bulk(), kBulkSize)) < kBulkSize);
}

THREAD(Trickle) {
  for (char byte = 'a'; byte <= 'f'; ++byte, SleepMs(1)) PutByte(pair[1], byte);
  OK(shutdown(pair[1], SHUT_WR));
  return NULL;
}

SCENARIO(waitall_and_peek) {
  TcpPair();
  char text[8] = {0};
  FAILS(recv(pair[0], text, 1, MSG_DONTWAIT), EAGAIN);
  const pthread_t writer = Spawn(Trickle, NULL);
  CHECK_EQ(recv(pair[0], text, 1, MSG_PEEK), 1);
  CHECK_EQ(recv(pair[0], text + 1, 4, MSG_WAITALL), 4);
  CHECK_EQ(recv(pair[0], text + 5, 3, MSG_WAITALL), 2);
  OK(strcmp(text, "aabcdef"));
  CHECK_EQ(recv(pair[0], text, 1, 0), 0);
  Join(writer);
}

static void ReadTheRest(void) { CHECK_EQ(GetByte(pair[0]), 'c'); }

SCENARIO(unread_bytes_follow_dup_and_fork) {
  TcpPair();
  CHECK_EQ(write(pair[1], "abcd", 4), 4);
  AwaitReadable(pair[0]);
  CHECK_EQ(GetByte(pair[0]), 'a');
  int waiting;
  OK(ioctl(pair[0], FIONREAD, &waiting));
  CHECK_EQ(waiting, 3);
  CHECK_EQ(GetByte(MUST(dup(pair[0]))), 'b');
  OK(Reap(Fork(ReadTheRest)));
  CHECK_EQ(GetByte(pair[0]), 'd');
}

static void ReplyAndDie(void) {
  PutByte(pair[0], 'r');
  raise(SIGKILL);
}

SCENARIO(reply_survives_a_crash) {
  TcpPair();
  CHECK_EQ(Reap(Fork(ReplyAndDie)), -SIGKILL);
  CHECK_EQ(GetByte(pair[1]), 'r');
}

// A long step behind a reply stops the holding of replies, and a quiet time starts it again.
SCENARIO(replies_after_a_long_step) {
  TcpPair();
  for (char round = 0; round < 4; ++round) {
    PutByte(pair[1], round);
    PutByte(pair[0], GetByte(pair[0]));
    for (volatile long left = round == 0 ? 100000000 : 0; left > 0;) --left;
    CHECK_EQ(GetByte(pair[1]), round);
    if (round == 1) SleepMs(250);
  }
}

SCENARIO(closed_peer) {
  TcpPair();
  OK(close(pair[1]));
  AWAIT(send(pair[0], "x", 1, MSG_NOSIGNAL) < 0);
  Handle(SIGPIPE, CountSignal, 0);
  FAILS(write(pair[0], "x", 1), EPIPE);
  CHECK_EQ(signals_counted, 1);
}

static int PassDescriptor(bool sending, int fd) {
  union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof fd)];
  } control = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
  struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = sizeof control};
  CHECK_EQ(sending ? sendmsg(pair[0], &message, 0) : recvmsg(pair[1], &message, 0), 1);
  memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
  return fd;
}

static void ReadFromPassedPipe(void) { _exit(GetByte(PassDescriptor(false, -1))); }

SCENARIO(scm_rights) {
  OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
  const pid_t child = Fork(ReadFromPassedPipe);
  int ends[2];
  OK(pipe(ends));
  PassDescriptor(true, ends[0]);
  SleepMs(3);
  PutByte(ends[1], 11);
  CHECK_EQ(Reap(child), 11);
}

THREAD(EchoTwoDatagrams) {
  for (int i = 0; i < 2; ++i) {
    char text[16];
    struct sockaddr_in sender;
    socklen_t size = sizeof sender;
    const long length = MUST(recvfrom(listener, text, sizeof text, 0, &sender, &size));
    CHECK_EQ(sendto(listener, text, length, 0, &sender, size), length);
  }
  return NULL;
}

SCENARIO(udp) {
  listener = BindLoopback(SOCK_DGRAM, 0);
  const pthread_t echo = Spawn(EchoTwoDatagrams, NULL);
  const int fd = MUST(socket(AF_INET, SOCK_DGRAM, 0));
  OK(ConnectTo(fd, listener));
  CHECK_EQ(send(fd, "one", 3, 0), 3);
  CHECK_EQ(send(fd, "three", 5, 0), 5);
  char text[16];
  CHECK_EQ(recv(fd, text, sizeof text, 0), 3);
  CHECK_EQ(recv(fd, text, 2, MSG_TRUNC), 5);
  OK(memcmp(text, "the", 3));
  Join(echo);
}
