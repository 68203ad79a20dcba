// The client of a server that is being searched. It runs natively, in the server's sandbox.
#pragma once

#include <string>

#include "supervisor/explore/search_session.h"

namespace samerun {

// In the sandbox's first process: runs the shell command once the server listens and is idle, and
// notes its status. Returns early if the server ends without having listened.
void RunClient(const std::string& command, const std::string& recording, LaunchNotes& notes);

// The last lines that the client of a recording wrote.
std::string ClientOutput(const std::string& recording);

}  // namespace samerun
