#include "integration/harness/machine.h"

#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>

#include "schedstore/support/error.h"

namespace samerun {
namespace {

// Empty if the address is taken.
template <typename Address>
UniqueFd Bind(int family, const Address& address) {
  UniqueFd fd(CheckCall(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return {};
  return fd;
}

}  // namespace

int FreePort() {
  constexpr int kFirst = 20000, kCount = 10000;
  static std::vector<UniqueFd> claims;
  for (int step = 0; step < kCount; ++step) {
    const int port = kFirst + (getpid() + step) % kCount;
    sockaddr_un abstract_name{AF_UNIX, {}};
    snprintf(abstract_name.sun_path + 1, sizeof abstract_name.sun_path - 1, "samerun-%d", port);
    UniqueFd claim = Bind(AF_UNIX, abstract_name);
    if (claim && Bind(AF_INET, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}})) {
      claims.push_back(std::move(claim));
      return port;
    }
  }
  throw std::runtime_error("no free port on 127.0.0.1");
}

BusyMachine::BusyMachine() {
  cpu_set_t cores;
  CheckCall(sched_getaffinity(0, sizeof cores, &cores), "sched_getaffinity");
  for (int core = 0; core < CPU_COUNT(&cores); ++core) {
    hogs_.emplace_back(Shell("while :; do :; done"), Launch{.core = core});
  }
}

Argv WithoutPrivileges() {
  if (geteuid() != 0) return {};
  return {"setpriv", "--bounding-set=-all", "--inh-caps=-all"};
}

int Runs(int usual) {
  const char* runs = getenv("SAMERUN_TEST_RUNS");
  return runs != nullptr ? std::stoi(runs) : usual;
}

}  // namespace samerun
