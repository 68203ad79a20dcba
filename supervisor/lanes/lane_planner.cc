#include "supervisor/lanes/lane_planner.h"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <set>

#include "enforce/patch/elf_image.h"
#include "enforce/patch/x86_64/lock_scan.h"
#include "schedstore/support/error.h"
#include "supervisor/trace/x86_64/this_cpu.h"

namespace samerun {
namespace {

// Below this share of the time, handing steps over costs about as much as it gains.
constexpr std::uint32_t kLeastParallelPermille = 500;

}  // namespace

std::uint32_t UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void LanePlanner::Follow(const std::optional<LanePlan>& plan, std::uint32_t wanted,
                         bool may_learn) {
  State& state = world_.state;
  const bool gains = plan && plan->checked && plan->parallel_permille >= kLeastParallelPermille;
  const std::uint32_t lanes = wanted != 0 ? wanted
                              : gains     ? std::min<std::uint32_t>(UsableCores(), kMaxLanes)
                                          : 1;
  if (lanes == 1) return;
  if (state.order.active() || state.steered) {
    if (wanted != 0) Say("the store's order of threads was made for one lane, so this run has one");
    return;
  }
  state.lanes = lanes;
  if (plan) {
    plan_ = *plan;
    for (const StepCost& cost : plan->costs) world_.control.costs.Load(cost);
  } else if (may_learn) {
    Say("this run learns how long the guest's steps take; later ones compute on several lanes");
    Learn({}, false);
  } else {
    Say("the store has no costs of steps, so nothing is computed in parallel; run once without "
        "--frozen");
  }
}

void LanePlanner::Learn(std::vector<Site> ordered, bool checked) {
  plan_.ordered = std::move(ordered);
  plan_.checked = checked;
  world_.control.lane_learning = {true, false, CyclesPerMicrosecond(), 0, 0};
}

std::vector<SiteRequest> LanePlanner::SitesIn(const MappedModule& mapping) {
  std::vector<SiteRequest> requests;
  if (world_.state.lanes < 2 && !world_.control.lane_learning.active) return requests;
  const Module& module = *mapping.module;
  const auto add = [&](const Site& site, SiteKind kind) {
    const std::uint64_t address = mapping.bias + site.offset;
    if (site.module != module.id() || address < mapping.start || address >= mapping.end) return;
    // Few of these sites are ever reached, so they get jumps only then. But a trap would take the
    // room of an exit beside it.
    const auto exit = std::ranges::lower_bound(plan_.exits, site);
    const bool alone =
        exit == plan_.exits.end() || Site{site.module, site.offset + kMaxInstructionSize} < *exit;
    requests.push_back({.address = address, .kind = kind, .trap_only = alone});
  };
  // The C library's own locks, as in malloc and stdio, always take turns. Other atomics do once
  // there has been a check, even those that it did not see run.
  const bool has_library =
      std::ranges::count(module.Sites(), SiteKind::kSyncCall, &FoundSite::kind) > 0;
  // Whether a call passes through the dynamic loader depends on which thread bound it first.
  const bool is_loader = module.elf().DynamicString(DT_SONAME).starts_with("ld-linux");
  const bool planning = world_.control.lane_learning.active && plan_.checked && !is_loader;
  if (has_library || planning) {
    const auto [atomics, is_new] = atomics_.try_emplace(module.id());
    if (is_new) atomics->second = FindAtomics(module);
    for (const std::uint64_t offset : atomics->second) {
      if (has_library) {
        add({module.id(), offset}, SiteKind::kAtomic);
      } else if (is_new) {
        plan_.ordered.push_back({module.id(), offset});
      }
    }
  }
  // A replay must not pass points that its recording did not.
  const bool replaying = world_.control.mode == Mode::kReplay;
  for (const Site& site : plan_.ordered)
    add(site, replaying ? SiteKind::kAtomic : SiteKind::kAccess);
  for (const Site& site : plan_.exits) add(site, SiteKind::kExit);
  return requests;
}

std::uint64_t LanePlanner::FrameRuleAt(const Tracee& tracee, std::uint64_t address) {
  const MappedModule* mapping = tracee.patcher().ModuleAt(address);
  if (mapping == nullptr) return 0;
  std::unique_ptr<FrameRules>& rules = frame_rules_[mapping->module->id()];
  if (!rules) rules = std::make_unique<FrameRules>(mapping->module);
  return std::bit_cast<std::uint64_t>(rules->At(address - mapping->bias));
}

std::optional<LanePlan> LanePlanner::Learned() const {
  const LaneLearning learning = world_.control.lane_learning;
  if (!learning.active) return std::nullopt;
  LanePlan plan = plan_;
  std::set<Site> exits;
  for (const StepCosts::Entry& entry : world_.control.costs.entries()) {
    if (entry.key == 0 || !entry.was_long || plan.costs.size() == kMaxStepCosts) continue;
    plan.costs.push_back({entry.key, entry.mean()});
    if (entry.mean() >= kLongStep && entry.exit.module != ModuleId{}) exits.insert(entry.exit);
  }
  const std::set<Site> ordered(plan.ordered.begin(), plan.ordered.end());
  plan.ordered.assign(ordered.begin(), ordered.end());
  plan.exits.assign(exits.begin(), exits.end());
  plan.parallel_permille =
      std::min<std::uint64_t>(learning.parallel_time * 1000 / (learning.all_time + 1), 1000);
  return plan;
}

}  // namespace samerun
