#include "supervisor/infer/forecast.h"

#include <algorithm>
#include <map>
#include <set>

#include "racemem/inference/lock_graph.h"
#include "schedstore/book_paths.h"
#include "schedstore/store.h"

namespace samerun {
namespace {

std::uint64_t IdOf(const Site& lock) { return KeyOf({lock}); }

// Any two requests can share a window, whichever recordings and workers they were seen in.
std::vector<Hazard> CyclesOfRequests(const Book& book) {
  std::set<Site> on_paths;
  for (const Edge& edge : RequestEdges(book.edges)) on_paths.insert(edge.step.site);
  LockGraph graph;
  std::map<std::uint64_t, std::string> names;
  std::vector<const Nesting*> nestings;
  for (const Hazard& hazard : book.hazards) {
    if (hazard.kind != Hazard::kNesting || !on_paths.contains(hazard.sites[0]) ||
        !on_paths.contains(hazard.sites[1])) {
      continue;
    }
    Nesting nesting{{IdOf(hazard.locks[0]), hazard.sites[0]},
                    {IdOf(hazard.locks[1]), hazard.sites[1]}};
    for (const Site& lock : hazard.locks) {
      if (lock != hazard.locks[1]) nesting.gates.push_back(IdOf(lock));
    }
    names[nesting.held.id] = hazard.names[0];
    if (const Nesting* added = graph.Add(nesting)) nestings.push_back(added);
  }
  std::vector<Hazard> cycles;
  for (const Nesting* first : nestings) {
    for (LockGraph::Cycle& cycle : graph.CyclesFrom(*first, [](const Nesting&) { return true; })) {
      Hazard& hazard = cycles.emplace_back(Hazard{Hazard::kCycle, Normalize(cycle)});
      for (const Nesting* nesting : cycle) hazard.names.push_back(names[nesting->held.id]);
    }
  }
  return cycles;
}

}  // namespace

std::vector<Forecast> ForecastFor(const Book& book) {
  std::set<std::vector<Site>> told;
  std::set<Site> ordered(book.atomics.begin(), book.atomics.end());
  for (const KnownRace& race : book.races) {
    told.insert({race.first, race.second});
    ordered.insert({race.first, race.second});
  }
  const Schedule* followed = ChooseProgramSchedule(book, /*approved_only=*/false);
  std::vector<Hazard> hazards = book.hazards;
  std::ranges::move(CyclesOfRequests(book), std::back_inserter(hazards));
  std::vector<Forecast> forecasts;
  for (Hazard& hazard : hazards) {
    if (hazard.kind == Hazard::kNesting || !told.insert(hazard.sites).second) continue;
    Forecast& forecast = forecasts.emplace_back(Forecast{std::move(hazard), ""});
    const std::vector<Site>& sites = forecast.hazard.sites;
    if (followed != nullptr && !followed->departures.empty()) {
      forecast.ruled_out = "runs follow a stored order of threads, on one lane";
    } else if (forecast.hazard.kind == Hazard::kRace && ordered.contains(sites[0]) &&
               ordered.contains(sites[1])) {
      forecast.ruled_out = "both accesses are ordered, as parts of known races";
    }
  }
  return forecasts;
}

}  // namespace samerun
