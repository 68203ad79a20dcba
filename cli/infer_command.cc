#include <fmt/core.h>
#include <fmt/format.h>

#include <csignal>
#include <memory>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/json_output.h"
#include "cli/sarif.h"
#include "schedstore/store.h"
#include "schedstore/support/printable.h"
#include "supervisor/infer/infer.h"
#include "supervisor/report/report.h"

namespace samerun {
namespace {

struct Arguments {
  InferOptions options;
  std::string store;
  bool json = false, sarif = false;
};

std::string Listed(const std::vector<std::string>& names) {
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string Title(const SetReport& set, const ViolationReport& violation) {
  return fmt::format(
      "{} in {}, which gives up its protection of {{{}}} midway ({})", violation.kind,
      violation.unit_of_work, Listed(set.fields),
      violation.recording.empty() ? "unconfirmed" : "confirmed by " + violation.recording);
}

std::string Describe(const ViolationReport::Section& section) {
  return fmt::format("{} the set under {}, beginning with {}", section.writes ? "changes" : "reads",
                     section.lock, section.field);
}

std::string AsText(const Inference& inference) {
  std::string text;
  std::size_t violations = 0;
  for (const SetReport& set : inference.sets) {
    text += Printable(fmt::format("atomic set {{{}}}, odds {:.3g}", Listed(set.fields), set.odds));
    if (!set.aliases.empty()) text += "\n  aliased with: " + Printable(Listed(set.aliases));
    text += "\n  units of work: " + Printable(Listed(set.units_of_work));
    for (const ViolationReport& violation : set.violations) {
      ++violations;
      text += "\n  violation: " + Printable(Title(set, violation));
      const char* when = "\n  first it ";
      for (const ViolationReport::Section& section : violation.sections) {
        text += std::exchange(when, "\n  then it ") + Printable(Describe(section)) +
                FormatStack(section.stack);
      }
    }
    text += "\n\n";
  }
  for (const std::string& note : inference.notes) text += "Note: " + Printable(note) + ".\n";
  return text + fmt::format("atomic sets: {}; violations: {}\n", inference.sets.size(), violations);
}

std::string AsJson(const Inference& inference) {
  Json sets = Json::array();
  for (const SetReport& set : inference.sets) {
    Json violations = Json::array();
    for (const ViolationReport& violation : set.violations) {
      Json accesses = Json::array();
      for (const ViolationReport::Section& section : violation.sections) {
        accesses.push_back({{"field", section.field},
                            {"kind", section.writes ? "write" : "read"},
                            {"lock", section.lock},
                            {"stack", ToJson(section.stack)}});
      }
      const bool confirmed = !violation.recording.empty();
      violations.push_back({{"kind", violation.kind},
                            {"unit_of_work", violation.unit_of_work},
                            {"odds", set.odds},
                            {"count", violation.count},
                            {"confirmed", confirmed},
                            {"recording", confirmed ? Json(violation.recording) : Json()},
                            {"accesses", std::move(accesses)}});
    }
    sets.push_back({{"fields", set.fields},
                    {"odds", set.odds},
                    {"uses", set.uses},
                    {"aliases", set.aliases},
                    {"units_of_work", set.units_of_work},
                    {"violations", std::move(violations)}});
  }
  return Dump({{"sets", std::move(sets)},
               {"enough_evidence", inference.enough_evidence},
               {"notes", inference.notes}});
}

std::string AsSarif(const Inference& inference) {
  constexpr const char* kRule = "atomicity-violation";
  std::vector<SarifResult> results;
  for (const SetReport& set : inference.sets) {
    for (const ViolationReport& violation : set.violations) {
      const auto& [first, second] = violation.sections;
      results.push_back({kRule,
                         violation.recording.empty() ? "warning" : "error",
                         Title(set, violation),
                         violation.count,
                         {{Describe(first), first.stack}, {Describe(second), second.stack}}});
    }
  }
  return ToSarif({{kRule, "A unit of work gives up its protection of an atomic set midway"}},
                 results);
}

int RunInference(const Arguments& arguments) {
  RequireOneFormat(arguments.json, arguments.sarif);
  std::signal(SIGXFSZ, SIG_IGN);
  // A store that cannot be used is refused now. It must not be open while a search forks.
  const auto open_store = [&] { return Store(arguments.store, Store::Access::kReadWrite); };
  if (!arguments.store.empty()) open_store();
  const Inference inference = Infer(arguments.options);
  if (!arguments.store.empty()) {
    open_store().Merge(inference.guards);
    Say(fmt::format("guards for {}: {}", Printable(arguments.store),
                    inference.guards.guards.size()));
  }
  if (arguments.json || arguments.sarif) {
    for (const std::string& note : inference.notes) Say(Printable(note));
  }
  fmt::print("{}", (arguments.json ? AsJson : arguments.sarif ? AsSarif : AsText)(inference));
  return !inference.sets.empty() && !inference.sets[0].violations.empty() ? 1 : 0;
}

void Declare(Command& command) {
  const auto arguments = std::make_shared<Arguments>();
  command.Option("REC", arguments->options.recordings, "Recordings of one build",
                 Command::kRequired);
  command.Option("--store", arguments->store, "Add a guard for each violation to this store");
  command.Option("--budget", arguments->options.budget,
                 "Run the recorded command for so long to confirm violations (default 5s)");
  command.Flag("--json", arguments->json, "Print JSON");
  command.Flag("--sarif", arguments->sarif, "Print SARIF 2.1.0");
  command.Action([arguments] { return RunInference(*arguments); });
}

const CommandRegistration kInfer(50, "infer", "Infer atomic sets, and find work that splits one",
                                 Declare);

}  // namespace
}  // namespace samerun
