#include "supervisor/gdb/tripwires.h"

#include <algorithm>
#include <set>

#include "supervisor/gdb/x86_64/stepping.h"
#include "supervisor/snapshot/frozen_process.h"

namespace samerun {
namespace {

std::uint64_t KeyOf(const MappedModule* mapping) {
  return mapping != nullptr ? Mix(static_cast<std::uint64_t>(mapping->module->id()), mapping->bias)
                            : 0;
}

void AddOnce(std::vector<Trigger>& triggers, const Trigger& trigger) {
  if (std::ranges::count(triggers, trigger) == 0) triggers.push_back(trigger);
}

void AddSites(const Tracee& tracee, std::uint64_t address, std::vector<SiteRequest>& requests) {
  if (const auto kind = SiteNeededAt(tracee, address)) requests.push_back({address, *kind});
  requests.push_back({address, SiteKind::kBreakpoint});
}

// Makes these the only breakpoint sites, as far as their modules are mapped.
void PlantOnly(Tracee& tracee, const std::vector<Trigger>& triggers) {
  Patcher& patcher = tracee.patcher();
  std::set<std::uint64_t> wanted;
  for (const Trigger& trigger : triggers) {
    if (KeyOf(patcher.ModuleAt(trigger.address)) == trigger.module) wanted.insert(trigger.address);
  }
  for (const std::uint64_t address : patcher.SitesOf(SiteKind::kBreakpoint)) {
    if (wanted.erase(address) == 0) patcher.Unplant(tracee, address, SiteKind::kBreakpoint);
  }
  std::vector<SiteRequest> requests;
  for (const std::uint64_t address : wanted) AddSites(tracee, address, requests);
  if (!requests.empty()) patcher.PlantAll(tracee, requests);
}

}  // namespace

Trigger BreakpointAt(const Tracee& tracee, std::uint64_t address) {
  const std::uint64_t module = KeyOf(tracee.patcher().ModuleAt(address));
  return {module != 0 ? Trigger::kSite : Trigger::kExecute, address, 0, module};
}

void Tripwires::Arm(const Goal& goal, const Tracee& held, std::uint32_t focus_slot) {
  agent().log = {};
  agent().probes.Truncate(0);
  probes_.clear();
  hop_is_probe_ = false;
  accesses_.clear();
  executed_in_ = kNoLimit;

  for (const auto& entry : supervisor_.tracees()) {
    Tracee& tracee = *entry.second;
    std::vector<Trigger> wanted;
    if (goal.hop && goal.hop->trigger.is_hardware() && &tracee == &held) {
      wanted.push_back(goal.hop->trigger);
    }
    const bool has_traps = goal.local ? &tracee == &held : tracee.slot() == focus_slot;
    for (const Trigger& trap : goal.traps) {
      if (trap.is_hardware() && has_traps) AddOnce(wanted, trap);
    }
    if (armed_[tracee.pid()] == wanted) continue;
    WhileStopped(tracee, &held, [&] { ArmDebugRegisters(tracee, wanted); });
    armed_[tracee.pid()] = std::move(wanted);
  }
}

void Tripwires::PlantProbes(const Goal& goal, Tracee& held, std::uint32_t focus_slot) {
  auto& probes = agent().probes;
  hop_is_probe_ = goal.hop && goal.hop->trigger.kind == Trigger::kSite;
  if (hop_is_probe_) {
    probes_.push_back(goal.hop->trigger);
    probes.PushBack({goal.hop->trigger.address, goal.hop->count, held.slot(), false, 0, 0});
  }
  const std::uint32_t slot = goal.local ? held.slot() : focus_slot;
  for (const Trigger& trap : goal.traps) {
    if (trap.kind != Trigger::kSite) continue;
    const bool is_hop = hop_is_probe_ && trap == probes_.front() && slot == held.slot();
    if (!is_hop) {
      probes_.push_back(trap);
      probes.PushBack({trap.address, kNoLimit, slot, false, 0, 0});
    }
    Probe& probe = probes[is_hop ? 0 : probes.size() - 1];
    probe.logged = goal.logs;
    if (!goal.logs) probe.stop_at = 0;
  }
  Tracee* const target = supervisor_.TraceeIn(slot);
  if (target != nullptr && target != &held) PlantOnly(*target, probes_);
  if (target == &held || hop_is_probe_) PlantOnly(held, probes_);
}

void Tripwires::AddSitesIn(const Tracee& tracee, const MappedModule& mapping,
                           std::vector<SiteRequest>& requests) const {
  for (const Trigger& probe : probes_) {
    if (probe.module == KeyOf(&mapping) && probe.address >= mapping.start &&
        probe.address < mapping.end) {
      AddSites(tracee, probe.address, requests);
    }
  }
}

void Tripwires::NoteFired(const Tracee& tracee, unsigned fired, bool by_agent) {
  const std::vector<Trigger>& armed = armed_[tracee.pid()];
  for (std::size_t i = 0; i < armed.size(); ++i) {
    if ((fired >> i & 1) == 0) continue;
    if (armed[i].is_code()) {
      executed_in_ = state().points;
    } else {
      accesses_.push_back({armed[i], state().threads[state().current_slot].id,
                           by_agent ? kNoLimit : state().points});
    }
  }
}

void Tripwires::CutHopShort() {
  if (hop_is_probe_) agent().probes[0].stop_at = 0;
}

std::optional<Hop> Tripwires::HopTo(const Tracee& held, std::uint64_t pc, const Goal& goal,
                                    bool same_stretch) const {
  std::vector<Hop> hops;
  const std::uint64_t stretch = state().points;
  for (std::size_t i = 0; i < probes_.size(); ++i) {
    const Probe& probe = agent().probes[i];
    if (probe.address == pc && probe.process_slot == held.slot() && probe.stretch == stretch) {
      hops.push_back({probes_[i], probe.count});
    }
  }
  if (executed_in_ == stretch && agent().first_pc != pc) {
    hops.push_back({{Trigger::kExecute, pc}, 1});
  } else if (goal.hop && goal.hop->trigger == Trigger{Trigger::kExecute, pc} && same_stretch) {
    hops.push_back({goal.hop->trigger, 1});  // A watchpoint stopped it just before.
  }
  for (const Access& access : accesses_) {
    if (access.stretch == stretch) hops.push_back({access.trigger, 1});
  }
  for (const Hop& hop : hops) {
    if (goal.hop && hop.trigger == goal.hop->trigger) return hop;
  }
  return hops.empty() ? std::nullopt : std::optional(hops.front());
}

std::optional<std::uint64_t> Tripwires::CountedHop() const {
  return hop_is_probe_ ? std::optional(agent().probes[0].count) : std::nullopt;
}

std::optional<Sighting> Tripwires::LastLogged(const Position& from, std::uint64_t stretch,
                                              std::uint64_t pc) const {
  for (const ProbeHit& hit : agent().log) {
    if (!hit.happened || hit.probe >= probes_.size()) break;
    const Probe& probe = agent().probes[hit.probe];
    if (hit.stretch == stretch && probe.address == pc && hit.count == probe.count) continue;
    const Trigger& trigger = probes_[hit.probe];
    const Position start = hit.stretch == from.stretch ? from : Position{hit.stretch};
    return Sighting{start.With({trigger, hit.count}), trigger};
  }
  return std::nullopt;
}

std::optional<Sighting> Tripwires::LastAccess(const Goal& goal, const Position& here) const {
  std::optional<Sighting> last;
  for (const Access& access : accesses_) {
    if (std::ranges::count(goal.traps, access.trigger) != 0) {
      last = {here, access.trigger, access.thread};
    }
  }
  return last;
}

}  // namespace samerun
