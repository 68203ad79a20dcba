// Infers atomic sets, units of work and violations from recordings of one build.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "schedstore/format/book.h"
#include "supervisor/stacks/symbolizer.h"

namespace samerun {

struct ViolationReport {
  // A critical section, told by its first access to the set.
  struct Section {
    std::string field, lock;
    bool writes = false;
    std::vector<StackFrame> stack;
  };
  std::string kind;  // "stale read" or "partial update".
  std::string unit_of_work;
  std::array<Section, 2> sections;
  std::uint64_t count = 0;
  std::optional<Guard> guard;
  std::string recording;  // Of a failure with another thread between the two, if one was found.
};

struct SetReport {
  std::vector<std::string> fields, aliases, units_of_work;
  double odds = 0;
  std::uint64_t uses = 0;
  std::vector<ViolationReport> violations;
};

struct Inference {
  std::vector<SetReport> sets;  // Those with violations first, and then by odds.
  bool enough_evidence = true;
  std::vector<std::string> notes;  // A sentence each.
  Book guards;                     // For the store.
};

struct InferOptions {
  std::vector<std::string> recordings;
  // For the search that confirms violations; 0 for none.
  std::chrono::nanoseconds budget = std::chrono::seconds(5);
};

// Takes up to four replays of each recording. The process must have no other thread. Throws
// UserError.
Inference Infer(const InferOptions& options);

}  // namespace samerun
