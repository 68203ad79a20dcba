// Chooses how many lanes a run has, sets the world up for them, and learns the costs that they
// need.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "enforce/shared/world.h"
#include "schedstore/format/book.h"
#include "supervisor/stacks/frame_rules.h"
#include "supervisor/trace/session.h"

namespace samerun {

inline constexpr std::uint64_t kMaxLanes = 256;

// The cores that this process may use.
std::uint32_t UsableCores();

class LanePlanner {
 public:
  explicit LanePlanner(World& world) : world_(world) {}

  // Before the guest starts. `wanted` is 0 to leave the choice to the plan. Says so if the guest
  // cannot compute on as many lanes as were asked for.
  void Follow(const std::optional<LanePlan>& plan, std::uint32_t wanted, bool may_learn);
  // Has the run, or the replay, measure its steps. `ordered` are the accesses that must take turns.
  void Learn(std::vector<Site> ordered, bool checked);

  std::vector<SiteRequest> SitesIn(const MappedModule& mapping);
  // Answers Request::kFrameRule.
  std::uint64_t FrameRuleAt(const Tracee& tracee, std::uint64_t address);
  // Once the guest has ended, if this run was learning.
  std::optional<LanePlan> Learned() const;

 private:
  World& world_;
  LanePlan plan_;
  std::map<ModuleId, std::vector<std::uint64_t>> atomics_;
  std::map<ModuleId, std::unique_ptr<FrameRules>> frame_rules_;
};

}  // namespace samerun
