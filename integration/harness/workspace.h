#pragma once

#include <string>

#include "integration/harness/process.h"

namespace samerun {

// A temporary directory in which commands run. It has its own XDG_STATE_HOME, so a new workspace
// means a new default store. Relative file names, in flags too, are relative to it.
class Workspace {
 public:
  Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  std::string Path(const std::string& name) const;
  bool Exists(const std::string& name) const;
  std::string Read(const std::string& name) const;
  void Write(const std::string& name, const std::string& content, mode_t mode = 0644) const;

  // `launch`, with this directory and state folder.
  Launch Inside(Launch launch) const;
  Process Start(const Argv& command, const Launch& launch = {}) const;
  Outcome RunNatively(const Argv& command, const Launch& launch = {}) const;
  // samerun ARGUMENTS
  Outcome Samerun(const Argv& arguments, const Launch& launch = {}) const;
  Outcome Run(const Argv& guest, const Argv& flags = {}, const Launch& launch = {}) const;
  Outcome Record(const Argv& guest, const std::string& recording, const Argv& flags = {},
                 const Launch& launch = {}) const;
  Outcome Replay(const std::string& recording, const Launch& launch = {}) const;

 private:
  std::string root_;
};

// What to put before a guest's command: Start(UnderRun() + Guest("server")).
Argv UnderRun(const Argv& flags = {});
Argv UnderRecord(const std::string& recording, const Argv& flags = {});

}  // namespace samerun
