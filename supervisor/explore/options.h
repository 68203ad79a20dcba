// What the user asks of a search.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "enforce/search/sampler.h"

namespace samerun {

struct ExploreProgress {
  std::uint64_t schedules = 0;
  std::uint64_t orders = 0;  // Distinct ones; an estimate.
  double seconds = 0;
};

struct ExploreOptions {
  std::vector<std::string> command;
  std::string client;  // A shell command; if it is given, `command` is a server.
  int input = -1;      // A descriptor whose content is the guest's stdin, or -1 for none.
  // Where the recording of a failure goes. If empty, none is kept.
  std::string recording;
  bool overwrite = false;  // Otherwise a name that is taken gets a number.
  std::string store;       // Empty for none.

  Strategy strategy = Strategy::kPortfolio;
  std::uint64_t seed = 1;
  std::uint64_t jobs = 1;
  std::uint64_t shard = 0;  // From 0.
  std::uint64_t shards = 1;
  std::uint64_t bound = UINT32_MAX;  // On the preemptions of an exhaustive search.
  std::uint64_t passing_status = 0;
  // Instructions that are always points, and at which threads are delayed more often.
  std::vector<Site> targets;
  std::vector<Guard> guards;  // In force in every run, with those of `store`.

  std::chrono::nanoseconds budget = std::chrono::seconds(60);
  std::chrono::nanoseconds timeout{};  // For each run; 0 to go by the first run.
  std::chrono::nanoseconds max_delay = std::chrono::seconds(10);
  std::uint64_t memory_mib = 4096;  // For each run.

  std::function<void(const ExploreProgress&)> on_progress;  // Several times a second.
};

}  // namespace samerun
