// Every JSON document that a trial reads or writes. Of its files, only json.cc sees the slow
// library.
#pragma once

#include "cli/trial/summary.h"

namespace samerun::trial {

// The first line of a journal.
struct JournalHeader {
  std::string spec_digest;
  std::string id;  // Random, so that a merge can tell a copy from another host's results.
};

// One line each, without the newline. Reading gives nothing if the line is damaged.
std::string ToJson(const JournalHeader& header);
std::string ToJson(const RunResult& run);
std::optional<JournalHeader> HeaderFromJson(std::string_view line);
std::optional<RunResult> RunFromJson(std::string_view line);

std::string ToJson(const Summary& summary);

// Add to `run` what samerun's `--stats` and `show --json` say. A run that was killed may have left
// either one missing or cut short; then nothing is added.
void AddStats(std::string_view stats, RunResult& run);
void AddFailure(std::string_view shown, RunResult& run);

}  // namespace samerun::trial
