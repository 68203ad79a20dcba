// The named values of a recording. docs/formats.md gives their layout.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "enforce/shared/world.h"
#include "schedstore/recording.h"
#include "supervisor/report/report.h"
#include "supervisor/report/stats.h"

namespace samerun {

inline constexpr const char* kStartKey = "start";
inline constexpr const char* kProgressKey = "progress";
inline constexpr const char* kInitialBookKey = "book.initial";
inline constexpr const char* kLearnedBookKey = "book.learned";

// The `cut` of a copy that `samerun save` took.
inline constexpr const char* kSavedLive = "it was saved while the guest ran";

// Known before the guest runs.
struct RecordingStart {
  std::vector<std::string> command;
  std::int64_t time = 0;  // Seconds since 1970.
  std::vector<std::string> cpu_features;
  Setup setup{};
  bool frozen = false;
  bool approved_only = false;
};

// As far as the journal goes.
struct RecordingProgress {
  std::int64_t duration = 0;  // Nanoseconds.
  Stats stats;
  std::optional<int> status;  // Of the first process, as from wait().
  std::string cut;            // Why the journal stops before the guest did, if that is known.
  Report report;
};

std::string Encode(const RecordingStart& start);
std::string Encode(const RecordingProgress& progress);
// These throw UserError for a missing or damaged value.
RecordingStart ReadStart(const RecordingReader& recording);
RecordingProgress ReadProgress(const RecordingReader& recording);
std::string ReadValue(const RecordingReader& recording, const char* key);

}  // namespace samerun
