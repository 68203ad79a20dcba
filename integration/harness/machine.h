// The machine around a test: its ports, its load, its user, and how long the test may go on.
#pragma once

#include <list>

#include "integration/harness/process.h"

namespace samerun {

// A TCP port on 127.0.0.1 that is free. It lies below the kernel's ephemeral range, so no client
// takes it meanwhile, and no other test process is given it while this one lives.
int FreePort();

// Keeps every core busy for as long as it exists.
class BusyMachine {
 public:
  BusyMachine();

 private:
  std::list<Process> hogs_;
};

// What to put before a command so that file permissions bind it, even if the tests run as root.
Argv WithoutPrivileges();

// How often a determinism test repeats: $SAMERUN_TEST_RUNS, or `usual`.
int Runs(int usual);

}  // namespace samerun
