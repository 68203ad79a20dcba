#include "schedstore/book_codec.h"

#include "schedstore/book_limits.h"
#include "schedstore/support/fields.h"

namespace samerun {
namespace {

constexpr std::uint8_t kCodecVersion = 1;

// The layout, written once. `Coder` is a FieldWriter, whose values are const, or a FieldReader.
template <typename Coder>
void CodeSite(Coder& coder, auto& site) {
  coder.Hash(site.module);
  coder(site.offset);
}

template <typename Coder>
void CodeModule(Coder& coder, auto& module) {
  coder.Hash(module.id);
  coder(module.path, module.build_id);
}

template <typename Coder>
void CodeSchedule(Coder& coder, auto& schedule) {
  coder.Hash(schedule.id);
  coder.Enum(schedule.kind, kLastScheduleKind);
  coder.Enum(schedule.standing, kLastStanding);
  coder(schedule.hits, schedule.precondition.mask, schedule.precondition.digest,
        schedule.precondition.min_length, schedule.precondition.max_length);
  coder.List(schedule.departures, kMaxDepartures, [&](auto& departure) {
    coder.Enum(departure.from, ThreadId{UINT32_MAX});
    coder.Enum(departure.to, ThreadId{UINT32_MAX});
    coder(departure.steps);
    coder.Hash(departure.step_key);
    coder(departure.blocked);
  });
  coder.List(schedule.accesses, kMaxAccesses, [&](auto& site) { CodeSite(coder, site); });
}

template <typename Coder>
void CodeLanePlan(Coder& coder, auto& plan) {
  coder.List(plan.costs, kMaxStepCosts, [&](auto& cost) {
    coder.Hash(cost.key);
    coder(cost.nanoseconds);
  });
  coder.List(plan.exits, kMaxStepCosts, [&](auto& site) { CodeSite(coder, site); });
  coder.List(plan.ordered, kMaxLaneSites, [&](auto& site) { CodeSite(coder, site); });
  coder(plan.checked, plan.parallel_permille);
}

template <typename Coder>
void CodeHazard(Coder& coder, auto& hazard) {
  coder.Enum(hazard.kind, Hazard::kNesting);
  coder.List(hazard.sites, kMaxHazardParts, [&](auto& site) { CodeSite(coder, site); });
  coder.List(hazard.names, kMaxHazardParts, [&](auto& name) { coder(name); });
  coder.List(hazard.locks, kMaxHazardParts, [&](auto& lock) { CodeSite(coder, lock); });
}

template <typename Coder>
void CodeBook(Coder& coder, auto& book) {
  CodeModule(coder, book.program);
  coder.List(book.modules, kMaxModules, [&](auto& module) { CodeModule(coder, module); });
  coder.List(book.edges, kMaxEdges, [&](auto& edge) {
    coder.Hash(edge.from);
    coder.Hash(edge.to);
    CodeSite(coder, edge.step.site);
    coder.Enum(edge.step.operation, kLastOperation);
    coder.Hash(edge.schedule);
  });
  coder.List(book.schedules, kMaxSchedules, [&](auto& schedule) { CodeSchedule(coder, schedule); });
  coder.List(book.sites, kMaxKnownSites, [&](auto& known) {
    CodeSite(coder, known.site);
    coder.Enum(known.role, kLastSiteRole);
  });
  coder.List(book.races, kMaxRaces, [&](auto& race) {
    CodeSite(coder, race.first);
    CodeSite(coder, race.second);
    coder(race.variable, race.hand_off);
  });
  coder.List(book.atomics, kMaxKnownSites, [&](auto& site) { CodeSite(coder, site); });
  coder.List(book.checked, kMaxChecked, [&](auto& schedule) { coder.Hash(schedule); });
  coder.List(book.guards, kMaxGuards, [&](auto& guard) {
    CodeSite(coder, guard.first);
    CodeSite(coder, guard.second);
  });
}

}  // namespace

std::string EncodeBook(const Book& book) {
  FieldWriter writer;
  writer.Varint(kCodecVersion);
  CodeBook(writer, book);
  return writer.Take();
}

std::string EncodeLanePlan(const LanePlan& plan) {
  FieldWriter writer;
  CodeLanePlan(writer, plan);
  return writer.Take();
}

LanePlan DecodeLanePlan(std::string_view bytes) {
  FieldReader reader(bytes, "the store's plan for several lanes");
  LanePlan plan;
  CodeLanePlan(reader, plan);
  reader.ExpectEnd();
  return plan;
}

std::string EncodeHazard(const Hazard& hazard) {
  FieldWriter writer;
  CodeHazard(writer, hazard);
  return writer.Take();
}

Hazard DecodeHazard(std::string_view bytes) {
  FieldReader reader(bytes, "a prediction in the store");
  Hazard hazard;
  CodeHazard(reader, hazard);
  reader.ExpectEnd();
  const std::size_t pairs = hazard.kind == Hazard::kCycle ? hazard.names.size() : 1;
  const bool nests = hazard.kind == Hazard::kNesting;
  if (pairs == 0 || hazard.sites.size() != 2 * pairs ||
      hazard.names.size() != (nests ? 2 : pairs) || (nests && hazard.locks.size() < 2)) {
    reader.Fail("its parts do not fit its kind");
  }
  return hazard;
}

Book DecodeBook(std::string_view bytes) {
  FieldReader reader(bytes, "the embedded book of schedules");
  if (reader.Varint() != kCodecVersion) reader.Fail("its version is unknown");
  Book book;
  CodeBook(reader, book);
  reader.ExpectEnd();
  return book;
}

}  // namespace samerun
