#include "supervisor/lanes/costing.h"

#include <algorithm>

#include "supervisor/lanes/lane_planner.h"
#include "supervisor/replay/replay_session.h"

namespace samerun {
namespace {

class CostingReplay : public ReplaySession {
 public:
  explicit CostingReplay(const std::string& recording) : ReplaySession({recording, false, true}) {}

  std::vector<SiteRequest> ExtraSites(Tracee& tracee, const MappedModule& mapping) override {
    std::vector<SiteRequest> sites = ReplaySession::ExtraSites(tracee, mapping);
    std::ranges::move(planner.SitesIn(mapping), std::back_inserter(sites));
    return sites;
  }

  LanePlanner planner{world()};
};

}  // namespace

LanePlan PlanLanes(const std::string& recording, std::vector<Site> ordered) {
  CostingReplay replay(recording);
  replay.planner.Learn(std::move(ordered), true);
  replay.Run();
  return replay.planner.Learned().value_or(LanePlan{});
}

}  // namespace samerun
