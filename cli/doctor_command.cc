#include <fmt/core.h>

#include <array>
#include <memory>

#include "cli/command.h"
#include "cli/doctor.h"
#include "cli/text_file.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

namespace samerun {
namespace {

// A .conf file is a drop-in of the unit before it.
std::vector<Finding> ExamineUnits(const std::vector<std::string>& paths) {
  std::vector<std::vector<UnitFile>> units;
  for (const std::string& path : paths) {
    if (units.empty() || !path.ends_with(".conf")) units.emplace_back();
    units.back().push_back({path, ReadTextFile(path, 1 << 20)});
  }
  std::vector<Finding> findings;
  for (const std::vector<UnitFile>& unit : units) {
    for (const Finding& finding : ExamineUnit(unit)) findings.push_back(finding);
  }
  return findings;
}

int Report(const std::vector<Finding>& findings) {
  constexpr std::array kLabels{"ok", "note", "BLOCKED"};
  int blockers = 0;
  for (const Finding& finding : findings) {
    fmt::print("{:<8}{}\n", kLabels.at(finding.level), Printable(finding.what));
    if (!finding.fix.empty()) fmt::print("        fix: {}\n", Printable(finding.fix));
    if (finding.level == Finding::kBlocker) ++blockers;
  }
  if (blockers == 0) {
    fmt::print("Nothing blocks samerun.\n");
    return 0;
  }
  fmt::print("{} {} samerun.\n", blockers, blockers == 1 ? "thing blocks" : "things block");
  return 1;
}

void Declare(Command& command) {
  const auto units = std::make_shared<std::vector<std::string>>();
  const auto by_unit = std::make_shared<bool>();
  command.Flag("--unit", *by_unit, "Check the files of systemd services, not this machine");
  command.Option("FILE", *units, "With --unit: each service's file, followed by its drop-ins");
  command.Action([units, by_unit] {
    if (*by_unit == units->empty()) {
      throw UserError(Cause{"--unit and FILE go together"},
                      Remedy{"run samerun doctor, or samerun doctor --unit FILE..."});
    }
    return Report(*by_unit ? ExamineUnits(*units) : ExamineMachine());
  });
}

const CommandRegistration kDoctor(110, "doctor",
                                  "Check this machine, or a systemd unit, for what blocks samerun",
                                  Declare);

}  // namespace
}  // namespace samerun
