#include "cli/races_report.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/json_output.h"
#include "cli/sarif.h"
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

SarifResult ResultOf(const RaceReport& race) {
  SarifResult result{race.hand_off ? "flag-hand-off" : "data-race",
                     race.hand_off ? "note" : "error",
                     fmt::format("{}: {}, after a {}", Title(race), Describe(race.accesses[1]),
                                 Describe(race.accesses[0])),
                     race.count,
                     {}};
  for (const AccessReport& access : race.accesses) {
    result.stacks.push_back({Describe(access), access.stack, access.thread});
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
  std::vector<SarifResult> results;
  for (const auto* races : {&listing.races, &listing.hand_offs}) {
    for (const RaceReport& race : *races) results.push_back(ResultOf(race));
  }
  return ToSarif({{"data-race", "Two threads use the same bytes in no order, and one writes"},
                  {"flag-hand-off", "A thread polls a flag that another sets with a plain store"}},
                 results);
}

}  // namespace samerun
