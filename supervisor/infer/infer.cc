#include "supervisor/infer/infer.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "enforce/patch/frame_table.h"
#include "racemem/inference/units.h"
#include "schedstore/book_codec.h"
#include "supervisor/explore/explore.h"
#include "supervisor/infer/shapes.h"
#include "supervisor/races/shared_pages.h"
#include "supervisor/races/trace_session.h"

namespace samerun {
namespace {

namespace fs = std::filesystem;

constexpr double kHighestLogOdds = 690;  // Still a finite double.

struct Source {
  explicit Source(std::string file) : path(std::move(file)) {
    const RecordingReader reader(path);
    start = ReadStart(reader);
    progress = ReadProgress(reader);
    book = DecodeBook(reader.Get(kLearnedBookKey).value_or(ReadValue(reader, kInitialBookKey)));
  }

  // A short run is traced whole: it may end before its threads have shared anything.
  void NarrowIfLong() {
    constexpr std::uint64_t kManySteps = 10'000;
    if (progress.stats.sync_operations > kManySteps || progress.duration > 2 * kSecond) {
      shared_pages = FindSharedPages(path);
    }
  }

  void Walk(Walker& walker) const {
    Probes probes;
    TraceSession session(path, {shared_pages.empty() ? nullptr : &shared_pages, true}, probes,
                         walker);
    walker.Begin(session.execution());
    session.Trace();
    walker.End();
  }

  std::string path;
  RecordingStart start;
  RecordingProgress progress;
  Book book;
  std::vector<bool> shared_pages;
};

void RequireOneBuild(const std::vector<Source>& sources) {
  std::map<std::string, std::pair<const Source*, ModuleRecord>> first;
  for (const Source& source : sources) {
    const auto check = [&](const std::string& role, const ModuleRecord& module) {
      const auto& [other, known] = first.try_emplace(role, &source, module).first->second;
      if (other == &source || known.id == module.id) return;
      throw UserError(
          Cause{fmt::format("{} and {} are of different builds: {} ({}) and {} ({})", other->path,
                            source.path, known.path, known.build_id, module.path, module.build_id)},
          Remedy{"give recordings of one build of one program"});
    };
    check("", source.book.program);
    for (const ModuleRecord& module : source.book.modules) check(module.path, module);
  }
}

std::optional<Guard> GuardOf(const Split& split) {
  const auto& [first, second] = split.sides;
  if (!first.locked_at.module || !second.locked_at.module) return std::nullopt;
  return Guard{first.locked_at.site(), second.locked_at.site()};
}

// Why the command cannot be searched; empty if it can.
std::string Obstacle(const Source& source) {
  const std::optional<int> status = source.progress.status;
  if (source.progress.stats.requests > 1) return "the program is a server, and needs a client";
  if (!status || !WIFEXITED(*status)) return "the recorded run did not end by itself";
  const ModuleRecord& program = source.book.program;
  if (ReadBuildId(program.path) != program.build_id) {
    return program.path + " is missing or is another build";
  }
  return "";
}

class Inferrer {
 public:
  explicit Inferrer(const InferOptions& options) : options_(options) {
    for (const std::string& path : options.recordings) sources_.emplace_back(path);
    RequireOneBuild(sources_);
  }

  Inference Run() {
    for (Source& source : sources_) source.NarrowIfLong();
    Census census(fields_);
    Affinities affinities(fields_);
    for (const Source& source : sources_) source.Walk(census);
    for (const Source& source : sources_) source.Walk(affinities);
    const std::vector<AtomicSet> sets = affinities.Sets();
    Units units(fields_, sets);
    for (const Source& source : sources_) source.Walk(units);
    violations_ = units.Violations();
    try {
      if (!violations_.empty()) Confirm(units);
    } catch (const std::runtime_error& error) {
      result_.notes.push_back(std::string("the search for a failure stopped: ") + error.what());
    }
    result_.guards.program = sources_[0].book.program;
    result_.guards.modules = sources_[0].book.modules;
    for (std::size_t i = 0; i < sets.size(); ++i) Report(sets, i, units.workers()[i]);
    std::ranges::stable_sort(result_.sets, std::greater(), [](const SetReport& set) {
      return std::tuple(!set.violations.empty(), set.odds, set.uses);
    });
    constexpr std::uint64_t kFewUses = 8;
    result_.enough_evidence =
        !result_.sets.empty() ||
        std::ranges::any_of(sets, [](const AtomicSet& set) { return set.uses >= kFewUses; });
    if (!result_.enough_evidence) {
      result_.notes.emplace_back(
          "too little evidence: threads hardly shared any data; record longer runs, or more");
    }
    return std::move(result_);
  }

 private:
  // Searches with the guards of what has been confirmed, so that each round finds something new.
  void Confirm(Units& units) {
    const Source& source = sources_[0];
    const std::string obstacle = options_.budget.count() == 0 ? "--budget is 0" : Obstacle(source);
    if (!obstacle.empty()) return result_.notes.push_back("no failure was sought: " + obstacle);
    ExploreOptions search;
    search.command = source.start.command;
    search.command.at(0) = source.book.program.path;
    search.passing_status = WEXITSTATUS(source.progress.status.value_or(0));
    for (const auto& [key, split] : violations_) {
      search.targets.push_back(split.sides[1].stack[split.depth].site());
    }
    units.WatchForIntruders();
    const std::int64_t deadline = MonotonicNow() + options_.budget.count();
    while (confirmed_.size() < violations_.size() && MonotonicNow() < deadline) {
      search.budget = std::chrono::nanoseconds(deadline - MonotonicNow());
      search.recording = UnusedPath(source.path);
      const std::optional<Failure> failure = Explore(search).failure;
      if (!failure) return;
      search.recording = failure->recording;
      if (!failure->always) Source(search.recording).Walk(units);
      const std::size_t before = confirmed_.size();
      for (const Units::Key& key : units.TakeIntruded()) {
        if (!violations_.contains(key) || !confirmed_.emplace(key, search.recording).second) {
          continue;
        }
        if (const auto guard = GuardOf(violations_.at(key))) search.guards.push_back(*guard);
      }
      if (confirmed_.size() == before) {
        fs::remove(search.recording);
        return result_.notes.push_back("the search ended at a failure with another cause: " +
                                       failure->summary);
      }
    }
  }

  static std::string UnusedPath(const std::string& beside) {
    for (int number = 1;; ++number) {
      std::string path =
          fmt::format("{}-violation-{}.rec", fs::path(beside).replace_extension().string(), number);
      std::error_code error;
      if (!fs::exists(fs::symlink_status(path, error))) return path;
    }
  }

  // The innermost function that holds both instructions, which are in one call.
  std::string FunctionOf(const Code& first, const Code& second) {
    if (!first.module || !second.module) return "generated code";
    std::vector<std::string> names = names_.FunctionsAt(*first.module, first.offset);
    if (names.empty()) {
      const auto bounds = first.module->frames().AtOrBefore(first.offset);
      return fmt::format("{}+{:#x}", fs::path(first.module->path()).filename().string(),
                         bounds ? bounds->start : first.offset);
    }
    const auto end =
        std::ranges::mismatch(names, names_.FunctionsAt(*second.module, second.offset)).in1;
    return end == names.begin() ? names[0] : *std::prev(end);
  }

  ViolationReport::Section Describe(const Split::Side& side) {
    ViolationReport::Section section{
        side.field->Name(), side.lock != nullptr ? side.lock->Name() : "a lock", side.writes, {}};
    // What the lock's first byte is called inside the C library says nothing.
    for (const char* inside : {"._M_", ".__data", ".__size"}) {
      section.lock = section.lock.substr(0, section.lock.find(inside));
    }
    for (auto code = side.stack.rbegin(); code != side.stack.rend(); ++code) {
      section.stack.push_back(code->module ? names_.Describe(*code->module, code->offset, false)
                                           : StackFrame{code->offset});
    }
    return section;
  }

  void Report(const std::vector<AtomicSet>& sets, std::size_t index,
              const std::map<Site, Code>& workers) {
    const AtomicSet& set = sets[index];
    SetReport report;
    std::set<std::string> units;
    for (const auto& [key, split] : violations_) {
      if (split.set != index) continue;
      const auto& [first, second] = split.sides;
      const ViolationReport& violation = report.violations.emplace_back(
          ViolationReport{split.kind == Split::kStaleRead ? "stale read" : "partial update",
                          FunctionOf(first.stack[split.depth], second.stack[split.depth]),
                          {Describe(first), Describe(second)},
                          split.count,
                          GuardOf(split),
                          confirmed_.contains(key) ? confirmed_.at(key) : ""});
      units.insert(violation.unit_of_work);
      std::vector<Guard>& guards = result_.guards.guards;
      if (violation.guard && std::ranges::count(guards, *violation.guard) == 0) {
        guards.push_back(*violation.guard);
      }
    }
    const bool contended = std::ranges::any_of(
        set.fields, [](const Field* field) { return field->shared && field->changed; });
    // A field on its own is told as an alias of a larger set, if there is one.
    const bool stands_alone =
        set.fields.size() > 1 ||
        (!set.aliases.empty() && std::ranges::all_of(set.aliases, [&](std::size_t alias) {
          return sets[alias].fields.size() == 1;
        }));
    if (report.violations.empty() && !(contended && stands_alone)) return;
    for (const Field* field : set.fields) report.fields.push_back(field->Name());
    for (const std::size_t alias : set.aliases) {
      for (const Field* field : sets[alias].fields) report.aliases.push_back(field->Name());
    }
    for (const auto& [site, code] : workers) {
      const std::string inlined =
          code.module ? names_.Describe(*code.module, code.offset, false).function : "";
      units.insert(inlined.empty() ? FunctionOf(code, code) : inlined);
    }
    report.units_of_work.assign(units.begin(), units.end());
    report.odds = std::exp(std::min(set.log_odds, kHighestLogOdds));
    report.uses = set.uses;
    result_.sets.push_back(std::move(report));
  }

  const InferOptions& options_;
  std::vector<Source> sources_;
  Symbolizer names_;
  Fields fields_{[this](const Place& place, const AccessProbe* user) {
    return FindShape(names_, place, user);
  }};
  std::map<Units::Key, Split> violations_;
  std::map<Units::Key, std::string> confirmed_;
  Inference result_;
};

}  // namespace

Inference Infer(const InferOptions& options) { return Inferrer(options).Run(); }

}  // namespace samerun
