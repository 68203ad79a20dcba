// Sockets on 127.0.0.1.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "integration/guests/scenario.h"

static inline struct sockaddr_in Loopback(int port) {
  return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

// Port 0 takes any free one.
static inline int BindLoopback(int type, int port) {
  const int fd = MUST(socket(AF_INET, type, 0));
  const struct sockaddr_in address = Loopback(port);
  if (port != 0) OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
  OK(bind(fd, &address, sizeof address));
  return fd;
}

static inline int ConnectTo(int fd, int bound) {
  struct sockaddr_storage address;
  socklen_t size = sizeof address;
  OK(getsockname(bound, (struct sockaddr*)&address, &size));
  return connect(fd, (struct sockaddr*)&address, size);
}
