#include "supervisor/flight/carried_agent.h"

#include <xxhash.h>

#include <cstddef>

#include "schedstore/support/fields.h"
#include "schedstore/support/printable.h"
#include "supervisor/trace/shared_world.h"

namespace samerun {
namespace {

// Raise this if a field, a request or a trampoline changes its meaning but no size changes.
constexpr std::uint64_t kRevision = 1;

void Fields(auto& io, CarriedAgent& agent) { io(agent.interface, agent.release, agent.code); }

std::uint64_t AgentInterface() {
  constexpr std::array kFacts{kRevision,
                              kAgentData,
                              kContexts,
                              kContextSize,
                              kWorldAddress,
                              kHelperAreas,
                              sizeof(Setup),
                              sizeof(Control),
                              offsetof(Control, holder),
                              offsetof(Control, debugger),
                              offsetof(Control, journal),
                              sizeof(State),
                              offsetof(State, runnable),
                              offsetof(State, threads),
                              offsetof(State, matcher),
                              sizeof(Observation),
                              sizeof(Thread),
                              offsetof(Thread, name),
                              sizeof(Process),
                              sizeof(Context),
                              sizeof(Lane),
                              sizeof(SiteDescriptor),
                              static_cast<std::uint64_t>(Request::kFail)};
  return XXH3_64bits(kFacts.data(), sizeof kFacts);
}

}  // namespace

CarriedAgent OwnAgent() { return {AgentInterface(), SAMERUN_VERSION, std::string(AgentImage())}; }

std::string Encode(CarriedAgent agent) {
  FieldWriter out;
  Fields(out, agent);
  return out.Take();
}

std::uint64_t HashOfAgent(std::string_view code) { return XXH3_64bits(code.data(), code.size()); }

std::string AgentOf(const RecordingReader& recording, const FlightOrigin& origin) {
  CarriedAgent agent = OwnAgent();
  if (const std::optional<std::string> value = recording.Get(kAgentKey)) {
    FieldReader in(*value, "the recording's agent");
    Fields(in, agent);
    in.ExpectEnd();
    if (agent.code.size() > kAgentImageSize) in.Fail("it is too large");
  }
  if (agent.interface != AgentInterface()) {
    throw UserError(Cause{"this recording starts from a snapshot that samerun " +
                          Printable(agent.release) + " took, whose agent this build cannot run"},
                    Remedy{"replay it with that release"});
  }
  if (origin.agent != HashOfAgent(agent.code)) {
    throw UserError(Cause{"this recording starts from a snapshot that another build of samerun "
                          "took, and lacks that build's agent"},
                    Remedy{"replay it with the very build that recorded it"});
  }
  return std::move(agent.code);
}

}  // namespace samerun
