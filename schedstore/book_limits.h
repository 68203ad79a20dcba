// The ranges that a book read from a file must keep to, beside those in format/schedule.h.
#pragma once

#include <cstddef>
#include <string_view>

#include "schedstore/format/schedule.h"

namespace samerun {

inline constexpr std::size_t kMaxModules = 1 << 12;
inline constexpr std::size_t kMaxKnownSites = 1 << 16;
inline constexpr std::size_t kMaxRaces = 1 << 16;
inline constexpr std::size_t kMaxHazards = 1 << 14;
inline constexpr std::size_t kMaxHazardParts = 1 << 12;
inline constexpr std::size_t kMaxChecked = 1 << 12;
inline constexpr std::size_t kMaxAccesses = 1 << 16;  // Of one schedule.

inline constexpr std::size_t kMaxLaneSites = 1 << 20;

inline constexpr ScheduleKind kLastScheduleKind = ScheduleKind::kProgram;
inline constexpr Standing kLastStanding = Standing::kBanned;
inline constexpr SiteRole kLastSiteRole = SiteRole::kAccess;
inline constexpr Operation kLastOperation = [] {
  int last = 0;
  while (std::string_view(OperationName(static_cast<Operation>(last + 1))) != "unknown") ++last;
  return static_cast<Operation>(last);
}();

}  // namespace samerun
