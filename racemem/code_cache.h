// A copy of one address space's code, with a probe before each access, made as the guest reaches
// it. Patching the code in place would leave most short instructions to trap at each pass.
//
// The copy has the patcher's sites, and pushes the guest's own return addresses, so that the
// guest's memory and its sequence of points stay as they were recorded.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "enforce/patch/patcher.h"
#include "racemem/probes.h"

namespace samerun {

// An instruction that reads the same address again, with no synchronization or switch of threads
// between, is reported once.
struct ProbeOptions {
  // Null to report every access. Otherwise a copy of it is in Observation::shared_pages.
  const std::vector<bool>* shared_pages = nullptr;
  bool calls = false;  // Report calls and returns too.
  // In order, the windows from which on accesses are not reported, and then again are.
  std::vector<std::uint64_t> sample_edges{};
};

// A thread's registers, in the order of the encoding.
struct MachineState {
  std::array<std::uint64_t, 16> registers;
  std::uint64_t pc;
};

class CodeCache {
 public:
  struct Guest {
    CodeMemory& memory;
    const Patcher& patcher;
    Probes& probes;
  };

  // For an empty cache, in a process whose GS points at `lane`.
  CodeCache(CodeMemory& memory, const ProbeOptions& options, std::uint64_t lane);

  // The guest address that a trap at `address` asks for. Empty if the trap is not the cache's.
  std::optional<std::uint64_t> Wanted(const CodeMemory& memory, std::uint64_t address) const;
  // After such a trap: copies the code. Leaves the thread in the copy, or else at the guest's own
  // address, to fault there.
  void Supply(const Guest& guest, std::uint64_t trap,
              const std::function<bool(std::uint64_t)>& is_code, MachineState& thread);
  // Makes later passes through this guest code see it and its sites as they are now.
  void Invalidate(CodeMemory& memory, std::uint64_t start, std::uint64_t end);

  // What a thread's state would be without the cache, when it faults in a probe or elsewhere.
  MachineState AtProbe(const CodeMemory& memory, MachineState thread) const;
  MachineState AtFault(const CodeMemory& memory, MachineState thread) const;
  // Lets a thread that faulted in a probe write its record at `cursor`.
  static void RetryProbe(MachineState& thread, std::uint64_t cursor);

 private:
  class Batch;

  struct Block {
    std::uint64_t body = 0;
    std::uint64_t end = 0;  // Of the guest's code.
  };
  // A block that is wanted but not there: jumps to it lead to a trap meanwhile.
  struct Absent {
    std::uint64_t trap = 0;
    std::vector<std::uint64_t> fields;
  };
  struct Mark {
    std::uint64_t address;
    std::uint32_t offset;  // In the cache, from which on the code stands for `address`.
    int borrowed;
  };

  const Mark& MarkAt(std::uint64_t pc) const;

  ProbeOptions options_;
  std::uint64_t lane_;
  std::uint64_t free_ = kCacheCode;
  std::unordered_map<std::uint64_t, Block> blocks_;  // By target.
  std::unordered_map<std::uint64_t, Absent> absent_;
  std::unordered_map<std::uint64_t, std::uint64_t> traps_;
  std::unordered_map<std::uint16_t, std::uint64_t> buckets_;
  std::vector<Mark> marks_;
};

}  // namespace samerun
