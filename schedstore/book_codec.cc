#include "schedstore/book_codec.h"

#include <type_traits>

#include "schedstore/book_limits.h"
#include "schedstore/support/bytes.h"

namespace samerun {
namespace {

constexpr std::uint8_t kCodecVersion = 1;

// The layout, written once. `Coder` is an Encoder, whose values are const, or a Decoder.
template <typename Coder>
void CodeSite(Coder& coder, auto& site) {
  coder.Hash(site.module);
  coder.Number(site.offset);
}

template <typename Coder>
void CodeModule(Coder& coder, auto& module) {
  coder.Hash(module.id);
  coder.Text(module.path);
  coder.Text(module.build_id);
}

template <typename Coder>
void CodeSchedule(Coder& coder, auto& schedule) {
  coder.Hash(schedule.id);
  coder.Enum(schedule.kind, kLastScheduleKind);
  coder.Enum(schedule.standing, kLastStanding);
  coder.Number(schedule.hits);
  coder.Number(schedule.precondition.mask);
  coder.Number(schedule.precondition.digest);
  coder.Number(schedule.precondition.min_length);
  coder.Number(schedule.precondition.max_length);
  coder.List(schedule.departures, kMaxDepartures, [&](auto& departure) {
    coder.Enum(departure.from, ThreadId{UINT32_MAX});
    coder.Enum(departure.to, ThreadId{UINT32_MAX});
    coder.Number(departure.steps);
    coder.Hash(departure.step_key);
    coder.Number(departure.blocked);
  });
  coder.List(schedule.accesses, kMaxAccesses, [&](auto& site) { CodeSite(coder, site); });
}

template <typename Coder>
void CodeLanePlan(Coder& coder, auto& plan) {
  coder.List(plan.costs, kMaxStepCosts, [&](auto& cost) {
    coder.Hash(cost.key);
    coder.Number(cost.nanoseconds);
  });
  coder.List(plan.exits, kMaxStepCosts, [&](auto& site) { CodeSite(coder, site); });
  coder.List(plan.ordered, kMaxLaneSites, [&](auto& site) { CodeSite(coder, site); });
  coder.Number(plan.checked);
  coder.Number(plan.parallel_permille);
}

template <typename Coder>
void CodeHazard(Coder& coder, auto& hazard) {
  coder.Enum(hazard.kind, Hazard::kNesting);
  coder.List(hazard.sites, kMaxHazardParts, [&](auto& site) { CodeSite(coder, site); });
  coder.List(hazard.names, kMaxHazardParts, [&](auto& name) { coder.Text(name); });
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
    coder.Text(race.variable);
    coder.Number(race.hand_off);
  });
  coder.List(book.atomics, kMaxKnownSites, [&](auto& site) { CodeSite(coder, site); });
  coder.List(book.checked, kMaxChecked, [&](auto& schedule) { coder.Hash(schedule); });
  coder.List(book.guards, kMaxGuards, [&](auto& guard) {
    CodeSite(coder, guard.first);
    CodeSite(coder, guard.second);
  });
}

struct Encoder {
  ByteWriter out;

  void Hash(auto value) { out.U64(static_cast<std::uint64_t>(value)); }
  void Number(std::uint64_t value) { out.Varint(value); }
  void Enum(auto value, auto /*last*/) { out.Varint(static_cast<std::uint64_t>(value)); }
  void Text(const std::string& text) { out.String(text); }
  void List(const auto& list, std::size_t /*max*/, auto code) {
    out.Varint(list.size());
    for (const auto& element : list) code(element);
  }
};

struct Decoder {
  ByteReader in;

  template <typename T>
  void Hash(T& value) {
    value = T{in.U64()};
  }
  template <typename T>
  void Number(T& value) {
    value = in.Varint<T>();
  }
  template <typename T>
  void Enum(T& value, T last) {
    value = T{in.Varint(static_cast<std::underlying_type_t<T>>(last))};
  }
  void Text(std::string& text) { text = in.String(); }
  void List(auto& list, std::size_t max, auto code) {
    list.resize(in.Count(max));
    for (auto& element : list) code(element);
  }
};

}  // namespace

std::string EncodeBook(const Book& book) {
  Encoder encoder;
  encoder.out.Varint(kCodecVersion);
  CodeBook(encoder, book);
  return encoder.out.Take();
}

std::string EncodeLanePlan(const LanePlan& plan) {
  Encoder encoder;
  CodeLanePlan(encoder, plan);
  return encoder.out.Take();
}

LanePlan DecodeLanePlan(std::string_view bytes) {
  Decoder decoder{ByteReader(bytes, "the store's plan for several lanes")};
  LanePlan plan;
  CodeLanePlan(decoder, plan);
  decoder.in.ExpectEnd();
  return plan;
}

std::string EncodeHazard(const Hazard& hazard) {
  Encoder encoder;
  CodeHazard(encoder, hazard);
  return encoder.out.Take();
}

Hazard DecodeHazard(std::string_view bytes) {
  Decoder decoder{ByteReader(bytes, "a prediction in the store")};
  Hazard hazard;
  CodeHazard(decoder, hazard);
  decoder.in.ExpectEnd();
  const std::size_t pairs = hazard.kind == Hazard::kCycle ? hazard.names.size() : 1;
  const bool nests = hazard.kind == Hazard::kNesting;
  if (pairs == 0 || hazard.sites.size() != 2 * pairs ||
      hazard.names.size() != (nests ? 2 : pairs) || (nests && hazard.locks.size() < 2)) {
    decoder.in.Fail("its parts do not fit its kind");
  }
  return hazard;
}

Book DecodeBook(std::string_view bytes) {
  Decoder decoder{ByteReader(bytes, "the embedded book of schedules")};
  if (decoder.in.Varint() != kCodecVersion) decoder.in.Fail("its version is unknown");
  Book book;
  CodeBook(decoder, book);
  decoder.in.ExpectEnd();
  return book;
}

}  // namespace samerun
