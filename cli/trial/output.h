// Reading what the steps of a run printed. A missing file counts as empty.
#pragma once

#include <filesystem>

#include "cli/trial/run_result.h"

namespace samerun::trial {

// The last `size` bytes of a file.
std::string Tail(const std::filesystem::path& file, std::size_t size);

// A digest of the files' contents. Lines of a .err file that start with "samerun: " are left out.
std::string DigestOutput(std::initializer_list<std::filesystem::path> files);

// From the last line of the form "REQUESTS_PER_SECOND P99_MS ERRORS"; P99_MS may be "-".
std::optional<LoadFigures> ParseLoadFigures(const std::string& output);

}  // namespace samerun::trial
