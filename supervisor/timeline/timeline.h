// Which thread ran when in a recording, and what it then waited for. Time is counted in points.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "supervisor/report/recording_header.h"

namespace samerun {

// Past this many of either, the earliest are left out.
inline constexpr std::size_t kMostRuns = 2'000'000;

struct ThreadHistory {
  // One turn of a thread on the lane. It starts where the one before it ends.
  struct Run {
    std::uint64_t end;
    ThreadId thread;
    std::uint32_t pause;  // In `pauses`: what follows for the thread.
    ThreadId holder;      // Of the mutex that it waits for, if known.
  };
  struct Pause {
    enum Kind : std::uint8_t { kEnded, kReady, kLock, kOther } kind;
    std::string activity;
    std::uint32_t stack;  // In `stacks`.
  };
  struct Row {
    std::string name;
    int pid = 0;
  };

  std::uint64_t start = 0;
  std::uint64_t first_window = 1;
  std::deque<Run> runs;
  std::deque<std::uint64_t> windows;  // Where each opens.
  std::vector<Pause> pauses;
  std::vector<std::vector<StackFrame>> stacks{1};  // The first is empty.
  std::map<ThreadId, Row> rows;
  bool shortened = false;
};

// Replays the recording. Throws UserError if it cannot.
ThreadHistory CollectTimeline(const std::string& recording);

}  // namespace samerun
