#include "cli/sarif.h"

#include <fmt/core.h>

#include <cctype>
#include <nlohmann/json.hpp>

#include "cli/json_output.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

std::string UriOf(const std::string& path) {
  std::string uri = path.starts_with('/') ? "file://" : "";
  for (const unsigned char letter : path) {
    const bool plain =
        std::isalnum(letter) != 0 ||
        std::string_view("/-._~").find(static_cast<char>(letter)) != std::string::npos;
    uri += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return uri;
}

Json SarifLocation(const StackFrame& frame) {
  Json place{{"artifactLocation", {{"uri", UriOf(frame.file.empty() ? frame.module : frame.file)}}},
             {"address", {{"relativeAddress", frame.offset}}}};
  if (frame.line > 0) place["region"] = {{"startLine", frame.line}};
  return {{"physicalLocation", std::move(place)}, {"message", {{"text", FormatFrame(frame)}}}};
}

Json Convert(const SarifResult& result) {
  Json json{{"ruleId", result.rule},
            {"level", result.level},
            {"message", {{"text", result.message}}},
            {"occurrenceCount", result.count}};
  for (const SarifResult::Stack& stack : result.stacks) {
    Json frames = Json::array();
    for (const StackFrame& frame : stack.frames) {
      frames.push_back({{"location", SarifLocation(frame)}});
      if (stack.thread != ThreadId::kNone) frames.back()["threadId"] = stack.thread;
    }
    if (frames.empty()) continue;
    json[&stack == &result.stacks.back() ? "locations" : "relatedLocations"].push_back(
        frames[0]["location"]);
    json["stacks"].push_back(
        {{"message", {{"text", stack.message}}}, {"frames", std::move(frames)}});
  }
  return json;
}

}  // namespace

void RequireOneFormat(bool json, bool sarif) {
  if (json && sarif) {
    throw UserError(Cause{"--json and --sarif both write to stdout"}, Remedy{"choose one"});
  }
}

std::string ToSarif(const std::vector<SarifRule>& rules, const std::vector<SarifResult>& results) {
  Json run{{"results", Json::array()}};
  Json& driver = run["tool"]["driver"] = {{"name", "samerun"}, {"version", SAMERUN_VERSION}};
  for (const SarifRule& rule : rules) {
    driver["rules"].push_back(
        {{"id", rule.id}, {"shortDescription", {{"text", rule.description}}}});
  }
  for (const SarifResult& result : results) run["results"].push_back(Convert(result));
  return Dump({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
               {"version", "2.1.0"},
               {"runs", Json::array({std::move(run)})}});
}

}  // namespace samerun
