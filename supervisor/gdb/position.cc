#include "supervisor/gdb/position.h"

#include <algorithm>

namespace samerun {

void Position::Append(const Hop& hop) {
  if (!path.empty() && path.back().trigger == hop.trigger) {
    path.back().count += hop.count;
  } else if (hop.count > 0) {
    path.push_back(hop);
  }
}

Position Position::With(const Hop& hop) const {
  Position later = *this;
  later.Append(hop);
  return later;
}

Position Position::Less(std::uint64_t count) const {
  Position earlier = *this;
  if ((earlier.path.back().count -= count) == 0) earlier.path.pop_back();
  return earlier;
}

bool Leads(const Position& from, const Position& to) {
  if (from.stretch != to.stretch) return from.stretch < to.stretch;
  if (from.path.empty()) return true;
  if (from.path.size() > to.path.size()) return false;
  const Hop& shared = to.path[from.path.size() - 1];
  return from.path.back().trigger == shared.trigger && from.path.back().count <= shared.count &&
         std::equal(from.path.begin(), from.path.end() - 1, to.path.begin());
}

std::vector<Hop> HopsBetween(const Position& from, const Position& to) {
  if (from.stretch != to.stretch || from.path.empty()) return to.path;
  std::vector<Hop> hops(to.path.begin() + std::ssize(from.path) - 1, to.path.end());
  if ((hops.front().count -= from.path.back().count) == 0) hops.erase(hops.begin());
  return hops;
}

}  // namespace samerun
