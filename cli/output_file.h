// Keeps the files that commands write from destroying others. Each refusal is a UserError.
#pragma once

#include <functional>
#include <string>

namespace samerun {

// For a report, which replaces its file unasked: refuses a path that holds a store or a recording.
void RefuseDatabase(const std::string& path, const std::string& option);

// Has `write` create a file under another name, and moves that to `path`, so that it appears whole
// or not at all. Only a regular file is replaced, and only if `overwrite` is set.
void CreateWhole(const std::string& path, bool overwrite,
                 const std::function<void(const std::string& partial)>& write);

}  // namespace samerun
