#include "cli/check_report.h"

#include <algorithm>

#include "cli/step_report.h"
#include "supervisor/infer/forecast.h"

namespace samerun {
namespace {

Json Describe(SiteNames& names, const Hazard& hazard) {
  if (hazard.kind == Hazard::kRace) {
    return {{"variable", Printable(hazard.names[0])},
            {"accesses",
             {ToJson(names, {hazard.sites[0], Operation::kAccess}),
              ToJson(names, {hazard.sites[1], Operation::kAccess})}}};
  }
  Json threads = Json::array();
  const auto lock = [&](std::size_t name, std::size_t site) {
    Json json = ToJson(names, {hazard.sites[site], Operation::kMutexLock});
    json.erase("operation");
    json["lock"] = Printable(hazard.names[name % hazard.names.size()]);
    return json;
  };
  for (std::size_t i = 0; i < hazard.names.size(); ++i) {
    threads.push_back({{"holds", lock(i, 2 * i)}, {"wants", lock(i + 1, 2 * i + 1)}});
  }
  return {{"threads", std::move(threads)}};
}

Json Describe(const CheckedStore& store) {
  Json json = {{"store", Printable(store.path)}, {"sound", store.faults.empty()},
               {"faults", Json::array()},        {"races", Json::array()},
               {"lock_cycles", Json::array()},   {"ruled_out", Json::array()}};
  for (const std::string& fault : store.faults) json["faults"].push_back(Printable(fault));
  std::size_t unchecked = 0;
  for (const Book& book : store.books) {
    SiteNames names(book);
    for (const auto& [hazard, ruled_out] : ForecastFor(book)) {
      Json entry = Describe(names, hazard);
      entry["program"] = Printable(book.program.path);
      if (!ruled_out.empty()) entry["reason"] = ruled_out;
      const char* const list = hazard.kind == Hazard::kRace ? "races" : "lock_cycles";
      json[ruled_out.empty() ? list : "ruled_out"].push_back(std::move(entry));
    }
    for (const Schedule& schedule : book.schedules) {
      if (std::ranges::count(book.checked, schedule.id) == 0) ++unchecked;
    }
  }
  json["unchecked_schedules"] = unchecked;
  return json;
}

std::string CheckText(const Json& store) {
  std::string text =
      Field(store, "store") + (store.at("sound") == true ? " is sound\n" : " is not sound:\n");
  for (const Json& fault : store.at("faults")) text += "  " + fault.get<std::string>() + "\n";
  for (const Json& race : store.at("races")) {
    text += "  possible race on " + Field(race, "variable") + "\n";
    for (const Json& access : race.at("accesses")) text += "    " + StepText(access) + "\n";
  }
  for (const Json& cycle : store.at("lock_cycles")) {
    text += "  possible deadlock, in a cycle of locks\n";
    for (const Json& thread : cycle.at("threads")) {
      text += fmt::format("    a thread holds {}, taken in {}\n      and wants {} in {}\n",
                          Field(thread.at("holds"), "lock"), Field(thread.at("holds"), "where"),
                          Field(thread.at("wants"), "lock"), Field(thread.at("wants"), "where"));
    }
  }
  if (!store.at("ruled_out").empty()) {
    text += fmt::format("  ruled out by the schedules' order: {}\n", store.at("ruled_out").size());
  }
  if (store.at("unchecked_schedules") != 0) {
    text += fmt::format(
        "  schedules that no checked recording had: {}; `samerun record --store` checks one\n",
        Field(store, "unchecked_schedules"));
  }
  return text;
}

}  // namespace

CheckReport ReportCheck(const std::vector<CheckedStore>& stores, bool json) {
  CheckReport report;
  Json all = {{"sound", true},
              {"races", Json::array()},
              {"lock_cycles", Json::array()},
              {"ruled_out", Json::array()},
              {"stores", Json::array()}};
  for (const CheckedStore& store : stores) {
    Json one = Describe(store);
    report.text += CheckText(one);
    report.sound &= store.faults.empty();
    for (const char* list : {"races", "lock_cycles", "ruled_out"}) {
      for (Json& entry : one.at(list)) {
        entry["store"] = Printable(store.path);
        all[list].push_back(std::move(entry));
      }
      one.erase(list);
    }
    all["stores"].push_back(std::move(one));
  }
  all["sound"] = report.sound;
  report.predicts = !all.at("races").empty() || !all.at("lock_cycles").empty();
  if (json) report.text = Dump(all);
  return report;
}

}  // namespace samerun
