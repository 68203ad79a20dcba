#include "cli/races_report.h"

#include <fmt/core.h>

#include <cctype>
#include <nlohmann/json.hpp>

#include "cli/json_output.h"
#include "schedstore/support/printable.h"
#include "supervisor/report/report.h"

namespace samerun {
namespace {

std::string Describe(const AccessReport& access) {
  std::string text = access.writes ? "write" : "read";
  if (access.size != 0)
    text += fmt::format(" of {} byte{}", access.size, access.size > 1 ? "s" : "");
  text += fmt::format(" by thread {}, holding ", static_cast<unsigned>(access.thread));
  for (const LockReport& lock : access.locks) {
    text +=
        fmt::format("{}{}{} (taken in {})", &lock != access.locks.data() ? " and " : "", lock.name,
                    lock.for_reading ? " for reading" : "", FormatFrame(lock.taken_at));
  }
  return access.locks.empty() ? text + "no lock" : text;
}

std::string Title(const RaceReport& race) {
  return fmt::format("{} on {}", race.hand_off ? "flag hand-off" : "data race", race.variable);
}

Json ToJson(const std::vector<RaceReport>& races) {
  Json list = Json::array();
  for (const RaceReport& race : races) {
    Json accesses = Json::array();
    for (const AccessReport& access : race.accesses) {
      Json locks = Json::array();
      for (const LockReport& lock : access.locks) {
        locks.push_back({{"name", lock.name},
                         {"for_reading", lock.for_reading},
                         {"taken_at", samerun::ToJson(std::vector{lock.taken_at})[0]}});
      }
      accesses.push_back({{"thread", access.thread},
                          {"kind", access.writes ? "write" : "read"},
                          {"size", access.size},
                          {"stack", samerun::ToJson(access.stack)},
                          {"locks", std::move(locks)}});
    }
    list.push_back({{"variable", race.variable},
                    {"memory", race.memory},
                    {"address", race.address},
                    {"count", race.count},
                    {"accesses", std::move(accesses)},
                    {"allocation", samerun::ToJson(race.allocation)}});
  }
  return list;
}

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

Json SarifResult(const RaceReport& race) {
  Json result{{"ruleId", race.hand_off ? "flag-hand-off" : "data-race"},
              {"level", race.hand_off ? "note" : "error"},
              {"message",
               {{"text", fmt::format("{}: {}, after a {}", Title(race), Describe(race.accesses[1]),
                                     Describe(race.accesses[0]))}}},
              {"occurrenceCount", race.count}};
  for (const AccessReport& access : race.accesses) {
    Json frames = Json::array();
    for (const StackFrame& frame : access.stack) {
      frames.push_back({{"location", SarifLocation(frame)}, {"threadId", access.thread}});
    }
    if (frames.empty()) continue;
    result[&access == &race.accesses[1] ? "locations" : "relatedLocations"].push_back(
        frames[0]["location"]);
    result["stacks"].push_back(
        {{"message", {{"text", Describe(access)}}}, {"frames", std::move(frames)}});
  }
  return result;
}

}  // namespace

std::string RaceSummary(const RaceListing& listing) {
  const auto counted = [](std::size_t count, const char* noun) {
    return fmt::format("{} {}{}", count == 0 ? "no" : std::to_string(count), noun,
                       count == 1 ? "" : "s");
  };
  std::string text = counted(listing.races.size(), "data race");
  if (!listing.hand_offs.empty()) text += ", " + counted(listing.hand_offs.size(), "flag hand-off");
  if (listing.suppressed != 0) text += fmt::format(", {} suppressed", listing.suppressed);
  return text;
}

std::string RacesAsText(const RaceListing& listing) {
  std::string text;
  for (const auto* races : {&listing.races, &listing.hand_offs}) {
    for (const RaceReport& race : *races) {
      text += Printable(Title(race));
      if (race.count > 1) text += fmt::format(" (seen {} times)", race.count);
      for (const AccessReport& access : race.accesses) {
        text += "\n  " + Printable(Describe(access)) + FormatStack(access.stack);
      }
      if (!race.allocation.empty()) text += "\n  allocated" + FormatStack(race.allocation);
      text += "\n\n";
    }
  }
  return text + RaceSummary(listing) + "\n";
}

std::string RacesAsJson(const RaceListing& listing) {
  return Dump({{"races", ToJson(listing.races)},
               {"hand_offs", ToJson(listing.hand_offs)},
               {"suppressed", listing.suppressed}});
}

std::string RacesAsSarif(const RaceListing& listing) {
  const auto rule = [](const char* id, const char* text) {
    return Json{{"id", id}, {"shortDescription", {{"text", text}}}};
  };
  Json run{{"results", Json::array()}};
  run["tool"]["driver"] = {
      {"name", "samerun"},
      {"version", SAMERUN_VERSION},
      {"rules",
       {rule("data-race", "Two threads use the same bytes in no order, and one writes"),
        rule("flag-hand-off", "A thread polls a flag that another sets with a plain store")}}};
  for (const auto* races : {&listing.races, &listing.hand_offs}) {
    for (const RaceReport& race : *races) run["results"].push_back(SarifResult(race));
  }
  return Dump({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
               {"version", "2.1.0"},
               {"runs", Json::array({std::move(run)})}});
}

}  // namespace samerun
