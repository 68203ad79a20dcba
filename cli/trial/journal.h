// DIR/runs.jsonl: a header, then one line for each finished run.
#pragma once

#include <filesystem>

#include "cli/trial/run_result.h"
#include "cli/trial/spec.h"
#include "schedstore/support/unique_fd.h"

namespace samerun::trial {

struct JournalContents {
  std::string id;
  std::vector<RunResult> runs;  // Only the last attempt at each. Folders are absolute.
};

// Throws UserError if the journal is missing, damaged, or belongs to another spec.
JournalContents ReadJournal(const std::filesystem::path& folder, const Spec& spec);

// The right to add to a journal, which one trial has at a time.
class Journal {
 public:
  // Creates the folder and the journal if need be, and drops a last line that was cut short.
  // A journal in which no run was judged starts afresh, so that a faulty spec can be corrected.
  Journal(const std::filesystem::path& folder, const Spec& spec);
  // `run.folder` must be relative to the journal's, so that the whole can be copied elsewhere.
  void Append(const RunResult& run);

 private:
  void AppendLine(const std::string& line);

  UniqueFd file_;
};

}  // namespace samerun::trial
