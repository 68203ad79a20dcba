// Which memory accesses and syscalls a search makes points of.
#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "supervisor/explore/workbench.h"

namespace samerun {

// What a survey shows about one site.
struct SiteUse {
  std::uint64_t most_in_a_run = 0;
  bool unguarded = false;  // It touched memory that no one lock guards,
  bool racing = false;     // and that threads were seen to share and write.
};
// By the keys of the accesses. `writers` are the keys of those that write.
std::map<std::uint64_t, SiteUse> JudgeSurvey(std::span<const SurveyedStep> steps,
                                             const std::set<std::uint64_t>& writers);

class Points {
 public:
  explicit Points(const std::vector<Site>& targets);

  // Records the run and adds the accesses that conflict in it. False if that fails or is late.
  bool Discover(Workbench& workbench, const Take& take, std::int64_t deadline);
  // A syscall counts as a write to one location, which stands for all that the kernel holds.
  void AddCalls(const std::vector<Site>& calls);
  // Performs the survey with every access as a point, and chooses from them. An access that is
  // always under its location's lock is left out: a switch there is as good as one at the lock.
  PhaseResult Choose(Workbench& workbench, Phase survey);

  const std::vector<Site>& chosen() const { return chosen_; }
  // Those among them that were seen to race, and the targets.
  const std::vector<Site>& racing() const { return racing_; }
  std::size_t candidates() const { return candidates_.size(); }
  // Those that were left out only because they run too often.
  const std::vector<Site>& frequent() const { return frequent_; }

 private:
  struct Facts {
    bool writes = false;
    bool wanted = false;
    bool racing = false;
    bool seen = false;
    bool too_frequent = false;
  };

  std::map<Site, Facts> candidates_;
  std::vector<Site> chosen_;
  std::vector<Site> racing_;
  std::vector<Site> frequent_;
};

}  // namespace samerun
