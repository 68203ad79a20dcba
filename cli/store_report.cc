#include "cli/store_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cli/step_report.h"
#include "schedstore/book_paths.h"
#include "schedstore/store.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

class BookReporter {
 public:
  BookReporter(const Book& book, const StoreReportOptions& options)
      : book_(book), options_(options), paths_(book.edges), names_(book) {
    for (const Edge& edge : book.edges) steps_.emplace(KeyOf(edge.step), edge.step);
  }

  Json Describe(const Schedule& schedule) {
    constexpr const char* kStandings[] = {"learned", "approved", "banned"};
    const bool is_program = schedule.kind == ScheduleKind::kProgram;
    Json json = {{"id", ScheduleName(schedule.id)},
                 {"kind", is_program ? "program" : "request"},
                 {"standing", kStandings[static_cast<int>(schedule.standing)]},
                 {"hits", schedule.hits},
                 {"checked", std::ranges::count(book_.checked, schedule.id) != 0},
                 {"path_count", paths_.CountPaths(schedule)}};
    if (is_program) {
      json["followed"] = &schedule == ChooseProgramSchedule(book_, /*approved_only=*/false);
      json["departure_count"] = schedule.departures.size();
    } else {
      json["precondition"] = DescribePrecondition(schedule.precondition);
    }
    if (options_.explain) Explain(schedule, json);
    return json;
  }

  Json DescribeRaces() {
    Json races = Json::array();
    for (const KnownRace& race : book_.races) {
      races.push_back({{"variable", Printable(race.variable)},
                       {"hand_off", race.hand_off},
                       {"sites",
                        {ToJson(names_, {race.first, Operation::kAccess}),
                         ToJson(names_, {race.second, Operation::kAccess})}}});
    }
    return races;
  }

 private:
  static Json DescribePrecondition(const Precondition& test) {
    std::vector<int> positions;
    for (int i = 0; i < 16; ++i) {
      if ((test.mask >> i & 1) != 0) positions.push_back(i);
    }
    return {{"min_length", test.min_length},
            {"max_length", test.max_length},
            {"byte_positions", positions},
            {"digest", test.digest}};
  }

  void Explain(const Schedule& schedule, Json& json) {
    Json departures = Json::array();
    for (std::size_t i = 0; i < std::min(schedule.departures.size(), options_.max_listed); ++i) {
      const Departure& departure = schedule.departures[i];
      Json entry = {{"from", departure.from},
                    {"to", departure.to},
                    {"steps", departure.steps},
                    {"blocked", departure.blocked != 0}};
      const auto step = steps_.find(departure.step_key);
      if (step != steps_.end()) entry["step"] = ToJson(names_, step->second);
      departures.push_back(std::move(entry));
    }
    Json accesses = Json::array();
    for (const Site& site : schedule.accesses) {
      accesses.push_back(ToJson(names_, {site, Operation::kAccess}));
    }
    Json paths = Json::array();
    for (const std::vector<PathStep>& path : paths_.Paths(schedule, options_.max_listed)) {
      Json& steps = paths.emplace_back(Json::array());
      for (const auto& [step, repeats] : path) {
        steps.emplace_back(ToJson(names_, step))["repeats"] = repeats;
      }
    }
    json["departures"] = std::move(departures);
    json["accesses"] = std::move(accesses);
    json["paths"] = std::move(paths);
  }

  const Book& book_;
  const StoreReportOptions& options_;
  PathIndex paths_;
  SiteNames names_;
  std::map<std::uint64_t, Step> steps_;  // By key.
};

Json Report(const std::vector<StoredBook>& books, const StoreReportOptions& options) {
  Json heads = Json::array();
  Json schedules = Json::array();
  for (const auto& [store, book] : books) {
    std::vector<const Schedule*> wanted;
    for (const Schedule& schedule : book.schedules) {
      if (options.only.empty() || std::ranges::count(options.only, schedule.id) > 0) {
        wanted.push_back(&schedule);
      }
    }
    if (wanted.empty() && !options.only.empty()) continue;
    std::ranges::stable_sort(wanted, std::greater(), &Schedule::hits);
    BookReporter reporter(book, options);
    for (const Schedule* schedule : wanted) {
      schedules.emplace_back(reporter.Describe(*schedule))["book"] = heads.size();
    }
    heads.push_back({{"store", Printable(store)},
                     {"program", Printable(book.program.path)},
                     {"build_id", Printable(book.program.build_id)},
                     {"modules", book.modules.size()},
                     {"edges", book.edges.size()},
                     {"sites", book.sites.size()},
                     {"guards", book.guards.size()},
                     {"race_count", book.races.size()},
                     {"contended_atomics", book.atomics.size()}});
    if (options.explain) heads.back()["races"] = reporter.DescribeRaces();
  }
  return {{"books", std::move(heads)}, {"schedules", std::move(schedules)}};
}

std::string Condition(const Json& schedule) {
  if (schedule.contains("precondition")) {
    const Json& test = schedule.at("precondition");
    const std::string length =
        fmt::format("{} to {} bytes", Field(test, "min_length"), Field(test, "max_length"));
    if (test.at("byte_positions").empty()) return length;
    return fmt::format("{}, digest {:04x} of bytes {}", length, test.at("digest").get<int>(),
                       test.at("byte_positions").dump());
  }
  const std::string order = schedule.at("departure_count") == 0
                                ? "default order"
                                : "departures: " + Field(schedule, "departure_count");
  return schedule.at("followed") == true ? order + " (followed)" : order;
}

std::string Omitted(const Json& listed, std::size_t total, const char* what) {
  if (listed.size() == total) return "";
  return fmt::format("    {} more {}; raise --limit to see them\n", total - listed.size(), what);
}

std::string Explanation(const Json& schedule) {
  std::string text;
  for (const Json& departure : schedule.at("departures")) {
    text += fmt::format("    thread {} runs when thread {} {} step {}{}\n", Field(departure, "to"),
                        Field(departure, "from"),
                        departure.at("blocked") == true ? "blocks at" : "has taken",
                        Field(departure, "steps"),
                        departure.contains("step") ? ": " + StepText(departure.at("step")) : "");
  }
  text += Omitted(schedule.at("departures"), schedule.value("departure_count", 0U), "departures");
  for (const Json& access : schedule.at("accesses"))
    text += "    orders the " + StepText(access) + "\n";
  int number = 0;
  for (const Json& path : schedule.at("paths")) {
    text += fmt::format("    path {}{}\n", ++number, path.empty() ? ": no synchronization" : "");
    for (const Json& step : path) text += "      " + StepText(step) + "\n";
  }
  return text + Omitted(schedule.at("paths"), schedule.at("path_count"), "paths");
}

std::string Races(const Json& book, std::size_t checked) {
  if (checked == 0 && book.at("race_count") == 0) return "";
  std::string text =
      fmt::format("  schedules checked for races: {}; races: {}; contended atomics: {}\n", checked,
                  Field(book, "race_count"), Field(book, "contended_atomics"));
  for (const Json& race : book.value("races", Json::array())) {
    text += fmt::format("    {} on {}\n", race.at("hand_off") == true ? "flag hand-off" : "race",
                        Field(race, "variable"));
    for (const Json& site : race.at("sites")) text += "      " + StepText(site) + "\n";
  }
  return text;
}

std::string AsText(const Json& report) {
  constexpr const char* kRow = "  {:<16}  {:<7}  {:<8}  {:>10}  {:>6}  {}\n";
  std::string text;
  std::size_t index = 0;
  for (const Json& book : report.at("books")) {
    text += fmt::format("{}{} (build {}) in {}\n", index == 0 ? "" : "\n", Field(book, "program"),
                        Field(book, "build_id"), Field(book, "store"));
    text +=
        fmt::format(kRow, "SCHEDULE", "KIND", "STANDING", "HITS", "PATHS", "PRECONDITION OR ORDER");
    std::size_t checked = 0;
    for (const Json& schedule : report.at("schedules")) {
      if (schedule.at("book") != index) continue;
      if (schedule.at("checked") == true) ++checked;
      text += fmt::format(kRow, Field(schedule, "id"), Field(schedule, "kind"),
                          Field(schedule, "standing"), Field(schedule, "hits"),
                          Field(schedule, "path_count"), Condition(schedule));
      if (schedule.contains("paths")) text += Explanation(schedule);
    }
    text += Races(book, checked);
    if (book.at("guards") != 0) text += fmt::format("  guards: {}\n", Field(book, "guards"));
    ++index;
  }
  return text.empty() ? "no schedules are stored\n" : text;
}

}  // namespace

std::string StoreReport(const std::vector<StoredBook>& books, const StoreReportOptions& options) {
  const Json report = Report(books, options);
  return options.json ? Dump(report) : AsText(report);
}

}  // namespace samerun
