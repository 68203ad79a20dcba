#include "cli/trial/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <functional>

#include "schedstore/support/counted.h"
#include "schedstore/support/printable.h"

namespace samerun::trial {
namespace {

constexpr const char* kNone = "-";
constexpr std::size_t kGroupsShown = 5;
constexpr std::size_t kFramesShown = 8;

std::string Cell(const Measure& measure) {
  if (measure.values.empty()) return kNone;
  if (measure.values.size() == 1) return Rounded(measure.mean.value);
  return Rounded(measure.mean.value) + " ± " + Rounded(measure.mean.high - measure.mean.value);
}

std::string Cell(std::uint64_t count) { return count == 0 ? kNone : std::to_string(count); }

// As it must be typed in a shell.
std::string ShellWord(const std::string& text) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("/._-+:@").find(letter) != std::string::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

std::string AlignedTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += fmt::format("{:<{}}", row[0], widths[0]);
    for (std::size_t i = 1; i < row.size(); ++i) {
      text += fmt::format("   {:>{}}", Printable(row[i]), widths[i]);
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::string Rounded(double value) {
  const int magnitude = value > 0 ? static_cast<int>(std::floor(std::log10(value))) : 2;
  return fmt::format("{:.{}f}", value, std::clamp(2 - magnitude, 0, 4));
}

std::vector<std::vector<std::string>> FigureTable(const Summary& summary) {
  std::vector<std::vector<std::string>> rows;
  using A = const ArmSummary&;
  const auto add = [&](const std::string& label, const std::function<std::string(A)>& cell) {
    std::vector<std::string> row{label};
    for (A arm : summary.arms) row.push_back(cell(arm));
    if (rows.empty() || std::ranges::count(row, kNone) < std::ssize(summary.arms)) {
      rows.push_back(row);
    }
  };
  add("", [](A arm) { return arm.name; });
  add("under", [](A arm) { return std::string(NameOf(arm.under)); });
  add("runs", [](A arm) { return std::to_string(arm.sample.runs); });
  add("failures", [](A arm) { return std::to_string(arm.sample.failures); });
  for (std::size_t i = 1; i < kOutcomeNames.size(); ++i) {
    std::string label = kOutcomeNames.at(i).many;
    std::ranges::replace(label, '_', ' ');
    add(static_cast<Outcome>(i) == Outcome::kError ? "not judged" : "  " + label,
        [i](A arm) { return Cell(arm.outcomes.at(i)); });
  }
  add("failure rate", [](A arm) { return Percent(arm.failure_rate.value); });
  add(fmt::format("  {:g}% interval", 100 * (1 - summary.alpha)), [](A arm) {
    return Percent(arm.failure_rate.low) + " to " + Percent(arm.failure_rate.high);
  });
  add("distinct outputs", [](A arm) { return Cell(arm.distinct_outputs); });
  add("distinct schedules", [](A arm) { return Cell(arm.distinct_schedules.value_or(0)); });
  add("requests reused", [](A arm) { return arm.reuse ? Percent(*arm.reuse) : kNone; });
  add("seconds per run", [](A arm) { return Cell(arm.seconds); });
  add("requests per second", [](A arm) { return Cell(arm.throughput); });
  add("p99 latency, ms", [](A arm) { return Cell(arm.p99_ms); });
  add("load errors", [](A arm) { return Cell(arm.load_errors); });
  return rows;
}

std::string Headline(const ArmSummary& arm, const FailureGroup& group) {
  return fmt::format("'{}', {}: {}", arm.name, Counted(group.size(), "run"), group[0].reason);
}

std::string Evidence(const RunResult& run) {
  if (run.recorded) return "samerun replay " + ShellWord(run.folder + "/" + kRecordingName);
  return "logs in " + run.folder;
}

std::string TextReport(const Summary& summary) {
  std::string text = AlignedTable(FigureTable(summary)) + "\n";
  const auto line = [&text](const std::string& words) { text += Printable(words) + "\n"; };
  for (const ArmSummary& arm : summary.arms) {
    for (const FailureGroup& group :
         std::span(arm.groups).first(std::min(kGroupsShown, arm.groups.size()))) {
      line(Headline(arm, group));
      const std::vector<std::string>& stack = group[0].stack;
      for (std::size_t i = 0; i < std::min(kFramesShown, stack.size()); ++i) {
        line(fmt::format("    #{} {}", i, stack[i]));
      }
      line("  " + Evidence(group[0]));
      line("");
    }
    if (arm.groups.size() > kGroupsShown) {
      line(fmt::format("'{}' has more kinds of failure; the report lists them all.", arm.name));
    }
  }
  for (const std::string& sentence : summary.verdict) line(sentence);
  return text;
}

}  // namespace samerun::trial
