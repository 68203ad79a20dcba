// Finds the pages that threads share. Once a process has a second thread, all of its writable
// memory is closed. A page belongs to the first thread that traps on it, and is open only while
// that runs. When another traps on it, it is shared, and stays open. To call a page shared is
// always safe: it only costs time later.
#pragma once

#include "enforce/runtime/agent.h"

namespace samerun::agent::page_traps {

void BeforeSyscall(const Call& call);
void AfterSyscall(const Call& call, long result);
void OnSwitch();
// False if the page is not one that was closed here.
bool OnTrap(std::uint64_t address);

}  // namespace samerun::agent::page_traps
