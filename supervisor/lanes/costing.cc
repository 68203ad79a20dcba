#include "supervisor/lanes/costing.h"

#include <algorithm>
#include <set>

#include "supervisor/lanes/lane_planner.h"
#include "supervisor/replay/replay_session.h"

namespace samerun {
namespace {

constexpr std::uint64_t kMostStops = 100'000;
constexpr std::uint64_t kPointsPerStop = 100;

class CostingReplay : public ReplaySession {
 public:
  explicit CostingReplay(const std::string& recording) : ReplaySession({recording, false, true}) {}

  std::vector<SiteRequest> ExtraSites(Tracee& tracee, const MappedModule& mapping) override {
    std::vector<SiteRequest> sites = ReplaySession::ExtraSites(tracee, mapping);
    std::ranges::move(planner.SitesIn(mapping), std::back_inserter(sites));
    return sites;
  }

  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments) override {
    return request == Request::kFrameRule ? planner.FrameRuleAt(tracee, arguments[0])
                                          : ReplaySession::Serve(tracee, request, arguments);
  }

  // An ordered access that has no room for a jump stops the guest at every pass.
  std::int64_t OnTick() override {
    keeps_trapping = supervisor().stops() > kMostStops + world().state.points / kPointsPerStop;
    if (keeps_trapping) supervisor().Abort();
    return ReplaySession::OnTick();
  }

  LanePlanner planner{world()};
  bool keeps_trapping = false;
};

}  // namespace

std::optional<LanePlan> PlanLanes(const std::string& recording, const Book& checked, Store& store) {
  // The book is the recorded build's, whatever is installed here.
  const Book known = store
                         .Load(checked.program,
                               [&checked](const std::string& path) {
                                 const auto module =
                                     std::ranges::find(checked.modules, path, &ModuleRecord::path);
                                 return module != checked.modules.end() ? module->build_id : "";
                               })
                         .book;
  std::set<Site> ordered;
  for (const Book* book : {&known, &checked}) {
    ordered.insert(book->atomics.begin(), book->atomics.end());
    for (const KnownRace& race : book->races) ordered.insert({race.first, race.second});
  }
  if (known.lane_plan && known.lane_plan->checked &&
      std::ranges::includes(known.lane_plan->ordered, ordered)) {
    return std::nullopt;
  }
  CostingReplay replay(recording);
  replay.planner.Learn({ordered.begin(), ordered.end()}, true);
  replay.Run();
  std::optional<LanePlan> plan = replay.planner.Learned();
  // Generated code belongs to no module, so its races and atomics cannot be ordered.
  const bool generated = !ordered.empty() && ordered.begin()->module == ModuleId{};
  if (plan && (replay.keeps_trapping || generated)) plan->parallel_permille = 0;
  return plan;
}

}  // namespace samerun
