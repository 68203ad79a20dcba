// What the guest's threads were doing when it failed, or when somebody asked.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "schedstore/support/error.h"
#include "supervisor/stacks/symbolizer.h"
#include "supervisor/trace/supervisor.h"

namespace samerun {

struct ThreadReport {
  ThreadId id{};
  int pid = 0;
  std::string name;
  std::string activity;  // As "waits for a mutex held by thread 3".
  std::vector<StackFrame> stack;
};

struct Report {
  std::string kind;  // "signal" or "deadlock"; empty if nothing failed.
  std::string summary;
  ThreadId thread{};  // The one that failed.
  std::vector<ThreadReport> threads;
};

// For a thread that is in the agent, as all but the running one always are.
std::vector<StackFrame> StackOf(const Tracee& tracee, std::uint32_t thread_slot, Symbolizer& names);

// These are for the moment of a request by the agent.
Report ReportSignal(const Supervisor& supervisor, int signal);
// Its kind is empty if the guest may only be waiting for a signal.
Report ReportStuck(const Supervisor& supervisor);
// As "waits for the disk". `operation` is the thread's last.
std::string DescribeWait(Wait wait, Operation operation);
// The name need not end in a zero, since the guest can write to it.
std::string ThreadName(const decltype(Thread::name)& name);
// Whether dying of this signal is a crash.
bool IsCrash(int signal);
std::string SignalName(int signal);

// Lines of text. Threads with the same stack are listed together.
std::string FormatReport(const Report& report);
std::string FormatStack(const std::vector<StackFrame>& stack);

}  // namespace samerun
