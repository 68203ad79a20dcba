#include "cli/trial/json.h"

#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/json_output.h"

namespace samerun::trial {
namespace {

constexpr int kJournalFormat = 1;
constexpr std::size_t kMostFrames = 24;

std::string OneLine(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// What `read` makes of the document, or nothing if it is not JSON of the shape that `read` expects.
template <typename Read>
auto Parse(std::string_view text, Read read) -> std::optional<decltype(read(Json()))> {
  try {
    return read(Json::parse(text));
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// The members of RunResult that JSON holds as they are.
void ForEachPlainField(auto& run, auto visit) {
  visit("arm", run.arm);
  visit("number", run.number);
  visit("host", run.host);
  visit("seed", run.seed);
  visit("seconds", run.seconds);
  visit("output", run.output);
  visit("order", run.order);
  visit("requests", run.requests);
  visit("requests_reused", run.requests_reused);
  visit("reason", run.reason);
  visit("last_words", run.last_words);
  visit("stack", run.stack);
  visit("folder", run.folder);
  visit("recorded", run.recorded);
}

Json Describe(const Measure& measure) {
  if (measure.values.empty()) return {};
  return {{"mean", measure.mean.value}, {"interval", {measure.mean.low, measure.mean.high}}};
}

Json Describe(const FailureGroup& group) {
  Json json{{"kind", NameOf(group[0].outcome)},
            {"reason", group[0].reason},
            {"count", group.size()},
            {"stack", group[0].stack},
            {"folders", Json::array()},
            {"recordings", Json::array()}};
  for (const RunResult& run : group) {
    json["folders"].push_back(run.folder);
    if (run.recorded) json["recordings"].push_back(run.folder + "/" + kRecordingName);
  }
  return json;
}

Json Describe(const ArmSummary& arm) {
  Json json{{"name", arm.name},
            {"under", NameOf(arm.under)},
            {"runs", arm.sample.runs},
            {"failures", arm.sample.failures},
            {"failure_rate", arm.failure_rate.value},
            {"failure_rate_interval", {arm.failure_rate.low, arm.failure_rate.high}},
            {"distinct_outputs", arm.distinct_outputs},
            {"distinct_schedules", OrNull(arm.distinct_schedules)},
            {"reuse", OrNull(arm.reuse)},
            {"seconds", Describe(arm.seconds)},
            {"throughput", Describe(arm.throughput)},
            {"p99_ms", Describe(arm.p99_ms)},
            {"load_errors", arm.load_errors}};
  for (std::size_t i = 0; i < kOutcomeNames.size(); ++i) {
    json[kOutcomeNames.at(i).many] = arm.outcomes.at(i);
  }
  json["failure_groups"] = Json::array();
  for (const FailureGroup& group : arm.groups) json["failure_groups"].push_back(Describe(group));
  return json;
}

// A member as text; empty if it is absent or null.
std::string Text(const Json& object, const char* key) {
  const Json value = object.value(key, Json());
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : OneLine(value);
}

std::string FrameText(const Json& frame) {
  const std::string function = Text(frame, "function");
  const std::string file = Text(frame, "file");
  if (!file.empty()) return fmt::format("{} at {}:{}", function, file, Text(frame, "line"));
  const std::string module = std::filesystem::path(Text(frame, "module")).filename();
  if (!function.empty()) return fmt::format("{} in {}", function, module);
  return fmt::format("{}+{:#x}", module, frame.value("offset", std::uint64_t{0}));
}

}  // namespace

std::string ToJson(const JournalHeader& header) {
  return OneLine({{"format", kJournalFormat}, {"spec", header.spec_digest}, {"id", header.id}});
}

std::optional<JournalHeader> HeaderFromJson(std::string_view line) {
  const auto read = [](const Json& json) -> std::optional<JournalHeader> {
    if (json.at("format") != kJournalFormat) return std::nullopt;
    return JournalHeader{json.at("spec"), json.at("id")};
  };
  return Parse(line, read).value_or(std::nullopt);
}

std::string ToJson(const RunResult& run) {
  Json json{{"outcome", NameOf(run.outcome)}};
  ForEachPlainField(run, [&json](const char* key, const auto& value) { json[key] = value; });
  if (run.load) {
    json["load"] = {{"throughput", run.load->throughput},
                    {"p99_ms", OrNull(run.load->p99_ms)},
                    {"errors", run.load->errors}};
  }
  return OneLine(json);
}

std::optional<RunResult> RunFromJson(std::string_view line) {
  const auto read = [](const Json& json) -> std::optional<RunResult> {
    RunResult run;
    ForEachPlainField(run, [&json](const char* key, auto& value) { json.at(key).get_to(value); });
    if (json.contains("load")) {
      const Json& load = json["load"];
      run.load = LoadFigures{load.at("throughput"), std::nullopt, load.at("errors")};
      if (!load.at("p99_ms").is_null()) run.load->p99_ms = load["p99_ms"].get<double>();
    }
    for (std::size_t i = 0; i < kOutcomeNames.size(); ++i) {
      run.outcome = static_cast<Outcome>(i);
      if (json.at("outcome") == NameOf(run.outcome)) return run;
    }
    return std::nullopt;
  };
  return Parse(line, read).value_or(std::nullopt);
}

std::string ToJson(const Summary& summary) {
  constexpr std::array kFindings{"better", "worse", "not_enough_runs", "no_difference"};
  Json json{{"verdict", summary.verdict},  {"complete", summary.complete}, {"alpha", summary.alpha},
            {"seed", summary.seed},        {"hosts", summary.hosts},       {"arms", Json::array()},
            {"comparisons", Json::array()}};
  for (const ArmSummary& arm : summary.arms) json["arms"].push_back(Describe(arm));
  for (const Comparison& pair : summary.comparisons) {
    json["comparisons"].push_back({{"a", summary.arms[pair.a].name},
                                   {"b", summary.arms[pair.b].name},
                                   {"p_value", pair.p_value},
                                   {"uncorrected_p_value", pair.uncorrected_p_value},
                                   {"significant", pair.significant()},
                                   {"finding", kFindings.at(pair.finding)},
                                   {"runs_needed", OrNull(pair.runs_needed)},
                                   {"verdict", pair.verdict}});
  }
  return Dump(json);
}

void AddStats(std::string_view stats, RunResult& run) {
  Parse(stats, [&run](const Json& json) {
    run.order = Text(json, "order");
    json.at("requests").get_to(run.requests);
    json.at("requests_reused").get_to(run.requests_reused);
    return true;
  });
}

void AddFailure(std::string_view shown, RunResult& run) {
  Parse(shown, [&run](const Json& json) {
    const Json& failure = json.at("failure");
    if (failure.is_null()) return false;
    const bool deadlock = failure.at("kind") == "deadlock";
    // The trial itself stops a program that hangs or fails a check; that stack explains nothing.
    if (!deadlock && run.outcome != Outcome::kCrash && run.outcome != Outcome::kBadExit) {
      return false;
    }
    if (deadlock) run.outcome = Outcome::kHang;
    run.reason = Text(failure, "summary");
    for (const Json& thread : json.at("threads")) {
      if (thread.at("id") != failure.at("thread")) continue;
      for (const Json& frame : thread.at("stack")) {
        if (run.stack.size() < kMostFrames) run.stack.push_back(FrameText(frame));
      }
    }
    return true;
  });
}

}  // namespace samerun::trial
