#include "supervisor/races/check.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "enforce/patch/elf_image.h"
#include "racemem/detector.h"
#include "racemem/inference/predictor.h"
#include "schedstore/book_codec.h"
#include "supervisor/races/shared_pages.h"
#include "supervisor/races/trace_session.h"

namespace samerun {
namespace {

constexpr std::array kKindsOfMemory{"unknown", "global",  "heap",
                                    "stack",   "mapping", "shared mapping"};

class Describer final : public Listener {
 public:
  void OnAccess(const Access&) override {}

  // Replays to both sides of each race, and to where its memory was allocated.
  std::vector<RaceReport> Describe(const std::string& recording, const ProbeOptions& options,
                                   const std::vector<Race>& races) {
    std::set<Instant> moments;
    for (const Race& race : races) {
      moments.insert({race.sides[0].moment, race.sides[1].moment});
      if (IsAllocated(race.place)) moments.insert(race.place.made);
    }
    Probes probes;
    TraceSession session(recording, options, probes, *this);
    session.StopAt(moments, [&](const Tracee& tracee, const std::vector<std::uint64_t>& stack) {
      Look(session.execution(), tracee.patcher().modules(), stack);
      seen_[session.execution().now()].point = session.points();
    });
    session.Trace();
    std::vector<RaceReport> reports;
    for (const Race& race : races) reports.push_back(ReportOf(race));
    return reports;
  }

  std::string NameOf(const Place& place, std::uint64_t address) {
    const auto thread = static_cast<unsigned>(place.thread);
    switch (place.kind) {
      case Place::kGlobal:
        return names_.VariableAt(*place.module, place.origin)
            .value_or(fmt::format("{}+{:#x}",
                                  std::filesystem::path(place.module->path()).filename().string(),
                                  place.origin));
      case Place::kHeap:
        return fmt::format("byte {} of a {}-byte block allocated in {}", place.offset, place.size,
                           place.module
                               ? FormatFrame(names_.Describe(*place.module, place.origin, true))
                               : "generated code");
      case Place::kStack:
        return fmt::format("the stack of thread {}", thread);
      case Place::kUnknown:
        return fmt::format("{:#x}", address);
      default:
        return fmt::format("byte {} of a {}-byte {}", place.offset, place.size,
                           kKindsOfMemory[place.kind]);
    }
  }

 private:
  static bool IsAllocated(const Place& place) {
    return place.made != 0 && (place.kind == Place::kHeap || place.kind >= Place::kMapping);
  }

  void Look(const Execution& execution, std::span<const MappedModule> modules,
            const std::vector<std::uint64_t>& stack) {
    AccessReport& seen = seen_[execution.now()];
    for (const std::uint64_t pc : stack) {
      seen.stack.push_back(names_.Describe(modules, pc, !seen.stack.empty()));
    }
    for (const HeldLock& lock : execution.locks()) {
      seen.locks.push_back({NameOf(execution.PlaceOf(lock.address), lock.address), lock.for_reading,
                            names_.Describe(modules, lock.caller, true)});
    }
  }

  RaceReport ReportOf(const Race& race) {
    const Place& place = race.place;
    RaceReport report;
    report.variable = NameOf(place, race.address);
    report.memory = kKindsOfMemory[place.kind];
    report.address = race.address;
    if (IsAllocated(place)) report.allocation = seen_[place.made].stack;
    for (std::size_t i = 0; i < race.sides.size(); ++i) {
      const auto& [probe, thread, moment] = race.sides[i];
      report.accesses[i] = {probe->site(),       thread,
                            probe->writes(),     probe->size,
                            seen_[moment].stack, seen_[moment].locks,
                            seen_[moment].point};
    }
    report.hand_off = race.hand_off;
    // The standard streams and the locale's caches race by design.
    report.in_runtime = place.kind == Place::kGlobal &&
                        (report.variable.starts_with("std::") ||
                         place.module->elf().DynamicString(DT_SONAME).starts_with("libstdc++"));
    report.count = race.count;
    return report;
  }

  Symbolizer names_;
  std::map<Instant, AccessReport> seen_;
};

}  // namespace

Findings CheckForRaces(const std::string& recording, Windows windows, bool predict) {
  ProbeOptions options;
  const std::vector<bool> shared_pages =
      FindSharedPages(recording, windows == Windows::kSamples ? &options.sample_edges : nullptr);
  if (shared_pages.empty()) return {};
  options.shared_pages = &shared_pages;
  Probes probes;
  std::optional<TraceSession> session;
  const auto place_of = [&session](std::uint64_t at) { return session->execution().PlaceOf(at); };
  Detector detector(place_of);
  std::optional<Predictor> predictor;
  Listener* listener = &detector;
  if (predict) listener = &predictor.emplace(detector, place_of);
  session.emplace(recording, options, probes, *listener).Trace();
  session.reset();

  Findings findings;
  Describer describer;
  if (predictor) {
    findings.hazards = predictor->Hazards(std::bind_front(&Describer::NameOf, &describer));
  }
  if (const std::vector<Race> races = detector.races(); !races.empty()) {
    findings.races = describer.Describe(recording, options, races);
  }
  std::set<Site> atomics;
  for (const AccessProbe* probe : detector.contended_atomics()) atomics.insert(probe->site());
  findings.contended_atomics.assign(atomics.begin(), atomics.end());
  return findings;
}

Book CheckedBook(const std::string& recording, const Findings& findings) {
  const std::optional<std::string> encoded = RecordingReader(recording).Get(kLearnedBookKey);
  if (!encoded) {
    throw UserError(Cause{"the recording holds no schedules to store its races with"},
                    Remedy{"record again, and let the recorder finish"});
  }
  const Book learned = DecodeBook(*encoded);
  Book book;
  book.program = learned.program;
  book.modules = learned.modules;
  for (const Schedule& schedule : learned.schedules) book.checked.push_back(schedule.id);
  for (const RaceReport& race : findings.races) {
    const auto [first, second] = std::minmax(race.accesses[0].site, race.accesses[1].site);
    book.races.push_back({first, second, race.variable, race.hand_off});
  }
  book.atomics = findings.contended_atomics;
  book.hazards = findings.hazards;
  return book;
}

}  // namespace samerun
