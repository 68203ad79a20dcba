// What the agent adds to the trace: the calls and syscalls that order threads or move memory.
#pragma once

#include "enforce/runtime/agent.h"
#include "racemem/trace_format.h"

namespace samerun::agent::notes {

inline CacheData& Cache() { return *reinterpret_cast<CacheData*>(kCacheData); }

void Append(NoteKind kind, std::uint64_t pc, const std::array<std::uint64_t, 4>& values,
            Hook hook = {});
template <typename... Values>
void Write(NoteKind kind, Values... values) {
  Append(kind, ThisFrame().pc, {Word(values)...});
}

// Tells the trace and the code cache which thread is about to run.
void OnResume();
// At one of the code cache's kProbe sites.
void OnHook(Frame& frame);

void BeforeSyscall(const Call& call);
void AfterSyscall(const Call& call, long result);
void OnSignalHandler();

}  // namespace samerun::agent::notes
