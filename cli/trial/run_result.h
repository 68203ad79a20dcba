// What one run of one arm produced.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace samerun::trial {

enum class Outcome : std::uint8_t {
  kPassed,
  kCrash,
  kHang,
  kBadExit,
  kFailedLoad,
  kFailedCheck,
  kError,  // Says nothing about the program: `prepare` failed, or samerun itself did.
};

struct OutcomeName {
  const char* one;
  const char* many;
};
// Indexed by Outcome. Both names appear in JSON.
inline constexpr auto kOutcomeNames = std::to_array<OutcomeName>({{"passed", "passed"},
                                                                  {"crash", "crashes"},
                                                                  {"hang", "hangs"},
                                                                  {"bad_exit", "bad_exits"},
                                                                  {"failed_load", "failed_loads"},
                                                                  {"failed_check", "failed_checks"},
                                                                  {"error", "errors"}});
inline const char* NameOf(Outcome outcome) {
  return kOutcomeNames.at(static_cast<std::size_t>(outcome)).one;
}

struct LoadFigures {
  double throughput = 0;  // Requests per second.
  std::optional<double> p99_ms;
  std::uint64_t errors = 0;
};

struct RunResult {
  std::size_t arm = 0;
  int number = 0;
  std::string host;
  std::uint64_t seed = 0;
  Outcome outcome = Outcome::kPassed;
  double seconds = 0;
  std::string output;  // A digest.
  std::optional<LoadFigures> load;

  // From samerun's --stats.
  std::string order;
  std::uint64_t requests = 0;
  std::uint64_t requests_reused = 0;

  // Only for a run that did not pass.
  std::string reason;
  std::string last_words;          // The end of what the failing step printed.
  std::vector<std::string> stack;  // Of the failing thread, innermost first.
  std::string folder;              // Holds the logs, and the recording if `recorded`.
  bool recorded = false;

  bool failed() const { return outcome != Outcome::kPassed && outcome != Outcome::kError; }
};

inline constexpr const char* kRecordingName = "run.rec";

}  // namespace samerun::trial
