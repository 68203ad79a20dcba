// The trial file. docs/trials.md describes its keys.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace samerun::trial {

enum class Under : std::uint8_t { kNative, kOneCore, kSamerun };
std::string_view NameOf(Under under);

struct Arm {
  std::string name;
  Under under = Under::kNative;
  std::vector<std::string> command;
  std::map<std::string, std::string> env;
  int runs = 20;
  std::chrono::nanoseconds timeout = std::chrono::seconds(60);  // For each step of a run.
  // Shell commands; an empty one is skipped.
  std::string prepare, ready, load, check, cleanup;

  // These matter only under samerun.
  std::string store;
  std::vector<std::string> options;
  int lanes = 0;  // Zero leaves the choice to samerun.
  bool frozen = false;
  bool chaos = false;
  bool record = true;

  bool serves() const { return !ready.empty() || !load.empty(); }
  bool records() const { return under == Under::kSamerun && record && lanes <= 1; }
};

struct Spec {
  std::vector<Arm> arms;  // Never empty. The first is the baseline.
  std::uint64_t seed = 1;
  double alpha = 0.05;
  std::string digest;  // Of the values: comments and layout do not change it.
};

// Throws UserError with `file_name`, the line and the key of the first mistake.
Spec ParseSpec(std::string_view text, const std::string& file_name);
Spec ReadSpec(const std::string& path);

struct PlannedRun {
  std::size_t arm = 0;
  int number = 0;  // From 1, within the arm.
  bool operator==(const PlannedRun&) const = default;
};

// Every run, with each arm spread evenly over the trial and the order in a round set by the seed.
std::vector<PlannedRun> PlanRuns(const Spec& spec);

}  // namespace samerun::trial
