#include "supervisor/control/live_guards.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "schedstore/support/error.h"

namespace samerun {
namespace {

std::map<ModuleId, std::string> MappedPaths(const Supervisor& supervisor) {
  std::map<ModuleId, std::string> paths;
  for (const auto& [pid, tracee] : supervisor.tracees()) {
    if (!tracee->has_agent()) continue;
    for (const MappedModule& mapping : tracee->patcher().modules()) {
      paths.emplace(mapping.module->id(), mapping.module->path());
    }
  }
  return paths;
}

}  // namespace

Book GuardsInForce(const Supervisor& supervisor) {
  const auto& stored = supervisor.world().state.guards.stored;
  Book book;
  book.guards.assign(stored.begin(), stored.end());
  std::map<ModuleId, std::string> paths = MappedPaths(supervisor);
  for (const Guard& guard : book.guards) {
    for (const ModuleId id : {guard.first.module, guard.second.module}) {
      if (const auto path = paths.extract(id)) book.modules.push_back({id, path.mapped(), ""});
    }
  }
  return book;
}

Book PostGuards(Supervisor& supervisor, const std::vector<Guard>& guards, bool add) {
  const std::map<ModuleId, std::string> mapped = MappedPaths(supervisor);
  Book posted;
  std::ranges::copy_if(guards, std::back_inserter(posted.guards), [&](const Guard& guard) {
    return !add || (mapped.contains(guard.first.module) && mapped.contains(guard.second.module));
  });
  const World& world = supervisor.world();
  std::set<Guard> all(world.state.guards.stored.begin(), world.state.guards.stored.end());
  all.insert(posted.guards.begin(), posted.guards.end());
  if (add && all.size() > kMaxGuards) {
    throw UserError(Cause{fmt::format("a guest can have at most {} guards", kMaxGuards)},
                    Remedy{"remove some first"});
  }
  if (world.control.messages_posted - world.control.messages_taken > kMaxGuards) {
    throw UserError(Cause{"the guest has not taken its earlier input yet"},
                    Remedy{"check that it is not stopped, and try again"});
  }
  for (const Guard& guard : posted.guards) {
    Message message{add ? Message::kAddGuard : Message::kDropGuard, 0, 0, 0, {}};
    static_assert(sizeof guard <= sizeof message.info);
    std::memcpy(&message.info, &guard, sizeof guard);
    supervisor.Post(message);
  }
  return posted;
}

}  // namespace samerun
