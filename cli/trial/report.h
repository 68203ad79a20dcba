// A summary for people.
#pragma once

#include "cli/trial/summary.h"

namespace samerun::trial {

// The figures as text: a row for each figure that some arm has, with its label and then one cell
// for each arm. The first row holds the arms' names.
std::vector<std::vector<std::string>> FigureTable(const Summary& summary);

// One line on a group: how many runs failed, and why.
std::string Headline(const ArmSummary& arm, const FailureGroup& group);
// What to look at for a run that did not pass: the command that replays it, or its folder.
std::string Evidence(const RunResult& run);
// About three significant digits, without an exponent.
std::string Rounded(double value);

std::string TextReport(const Summary& summary);
// One page with no script and no outside resource.
std::string HtmlReport(const std::string& title, const Summary& summary);

}  // namespace samerun::trial
