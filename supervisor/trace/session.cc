#include "supervisor/trace/session.h"

namespace samerun {

SiteRequest RequestFor(std::uint64_t address, SiteRole role) {
  return {address, role == SiteRole::kSpin   ? SiteKind::kSpin
                   : role == SiteRole::kLoop ? SiteKind::kLoop
                                             : SiteKind::kAccess};
}

std::vector<SiteRequest> RequestsFor(const std::vector<KnownSite>& sites,
                                     const MappedModule& mapping) {
  std::vector<SiteRequest> requests;
  for (const auto& [site, role] : sites) {
    const std::uint64_t address = mapping.bias + site.offset;
    if (site.module == mapping.module->id() && address >= mapping.start && address < mapping.end) {
      requests.push_back(RequestFor(address, role));
    }
  }
  return requests;
}

}  // namespace samerun
