// Debugs a recording with gdb.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace samerun {

struct DebugOptions {
  std::string recording;
  std::string process;  // A pid or a program's name; empty for the first process.
  std::optional<std::uint64_t> window;
  bool forget = false;  // Neither read nor write checkpoints beside the recording.
};

// Runs gdb on a server of its own, and returns gdb's status as from wait().
int DebugWithGdb(const DebugOptions& options, const std::vector<std::string>& gdb_arguments);
// Serves one connection on a loopback port. With port 0 the kernel chooses.
void DebugOnPort(const DebugOptions& options, std::uint16_t port);

}  // namespace samerun
