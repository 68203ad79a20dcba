#include "supervisor/races/conflicts.h"

#include <map>
#include <set>

#include "racemem/shadow.h"
#include "supervisor/races/trace_session.h"

namespace samerun {
namespace {

class ConflictFinder final : public Listener {
 public:
  void OnAccess(const Access& access) override {
    ForEachWord(access.location, access.size,
                [&](Location word, std::uint8_t mask) { OnWord(access, word, mask); });
  }
  void OnFresh(Location start, std::uint64_t size) override {
    shadow_.Clear(start, size, [](const Cell&) {});
  }

  std::vector<ConflictingSite> Sites() const {
    std::map<Site, ConflictingSite> by_site;
    for (const auto& [probe, words] : conflicts_) {
      ConflictingSite& site = by_site[probe->site()];
      site.site = probe->site();
      site.is_write = site.is_write || probe->writes();
      site.is_atomic = site.is_atomic || probe->atomic();
      std::set<Location> all = words;
      all.insert(site.locations.begin(), site.locations.end());
      site.locations.assign(all.begin(), all.end());
      site.locations.resize(std::min(all.size(), ConflictingSite::kMaxLocations));
    }
    std::vector<ConflictingSite> sites;
    for (auto& [_, site] : by_site) {
      if (site.site.module != ModuleId{}) sites.push_back(std::move(site));
    }
    return sites;
  }

 private:
  struct Cell {
    ThreadId thread;  // kNone if several have run the instruction on these bytes.
    std::uint8_t mask;
    const AccessProbe* probe;
  };

  void OnWord(const Access& access, Location word, std::uint8_t mask) {
    const auto note = [&](const AccessProbe* probe) {
      std::set<Location>& words = conflicts_[probe];
      if (words.size() < ConflictingSite::kMaxLocations) words.insert(word);
    };
    auto& list = shadow_.At(word);
    Cell* known = nullptr;
    for (Cell& cell : shadow_.CellsOf(list)) {
      if (cell.probe == access.probe && cell.mask == mask) known = &cell;
    }
    if (known != nullptr && (known->thread == access.thread || known->thread == ThreadId::kNone)) {
      return;
    }
    for (const Cell& cell : shadow_.CellsOf(list)) {
      if (cell.thread != access.thread && (cell.mask & mask) != 0 &&
          (cell.probe->writes() || access.probe->writes())) {
        note(cell.probe);
        note(access.probe);
      }
    }
    if (known != nullptr) {
      known->thread = ThreadId::kNone;
    } else {
      shadow_.Push(list, {access.thread, mask, access.probe});
    }
  }

  Shadow<Cell> shadow_;
  std::map<const AccessProbe*, std::set<Location>> conflicts_;
};

}  // namespace

std::vector<ConflictingSite> FindConflictingSites(const std::string& recording) {
  Probes probes;
  ConflictFinder finder;
  TraceSession(recording, {}, probes, finder).Trace();
  return finder.Sites();
}

}  // namespace samerun
