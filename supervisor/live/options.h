#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "enforce/search/sampler.h"
#include "schedstore/format/book.h"
#include "supervisor/report/stats.h"

namespace samerun {

class LiveSession;
class Supervisor;
struct World;

// How much history a flight recorder keeps.
struct Keep {
  enum Unit { kNanoseconds, kBytes } unit = kNanoseconds;
  std::uint64_t amount = 0;  // 0 for all of it.
};

// For `run` and `record`.
struct LiveOptions {
  std::vector<std::string> command;
  std::string store;    // Empty for the program's default store.
  std::string metrics;  // A file to keep up to date, or empty.
  bool frozen = false;
  bool approved_only = false;
  bool randomize_addresses = false;
  bool quiet = false;
  std::uint64_t lanes = 0;  // 0 to choose.
  std::uint64_t window_size = 0;
  std::chrono::nanoseconds window_timeout = std::chrono::milliseconds(1);

  std::string recording;  // Empty to run without one.
  Keep keep;
  bool overwrite = false;
  bool portable = false;
  Chaos::Span chaos = Chaos::Span::kNever;
  Strategy chaos_strategy = Strategy::kPortfolio;
  std::uint64_t chaos_seed = 0;

  // For a search: what to follow in place of a store, a last change to the world before the
  // supervisor starts, and a session of its own.
  std::optional<Book> book;
  std::function<void(World&)> prepare;
  std::function<std::unique_ptr<LiveSession>(Supervisor&, const std::string& program)> make_session;

  // Called in the supervisor, while it is in the guest's process group. Returns a descriptor to
  // keep.
  std::function<int()> before_detaching;
  // Called in the supervisor, before the guest starts.
  std::function<void()> on_start;
  // Called in the supervisor, after the guest has ended and before its parent knows.
  std::function<void(const Stats&)> on_finish;
};

}  // namespace samerun
