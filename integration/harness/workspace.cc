#include "integration/harness/workspace.h"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "integration/harness/paths.h"
#include "schedstore/support/error.h"

namespace samerun {

namespace fs = std::filesystem;

Workspace::Workspace() : root_(fs::temp_directory_path() / "samerun-test-XXXXXX") {
  CheckCall(mkdtemp(root_.data()) == nullptr ? -1 : 0, "mkdtemp");
  CheckCall(chmod(root_.c_str(), 0755), "chmod");  // Servers started by root switch to nobody.
}

Workspace::~Workspace() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

std::string Workspace::Path(const std::string& name) const { return fs::path(root_) / name; }
bool Workspace::Exists(const std::string& name) const { return fs::exists(Path(name)); }

std::string Workspace::Read(const std::string& name) const {
  const std::ifstream file(Path(name), std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + Path(name));
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

void Workspace::Write(const std::string& name, const std::string& content, mode_t mode) const {
  if (!(std::ofstream(Path(name), std::ios::binary) << content << std::flush)) {
    throw std::runtime_error("cannot write " + Path(name));
  }
  CheckCall(chmod(Path(name).c_str(), mode), "chmod");
}

Launch Workspace::Inside(Launch launch) const {
  launch.directory = Path(launch.directory);
  launch.environment.emplace("XDG_STATE_HOME", Path("state"));
  return launch;
}

Process Workspace::Start(const Argv& command, const Launch& launch) const {
  return Process(command, Inside(launch));
}

Outcome Workspace::RunNatively(const Argv& command, const Launch& launch) const {
  return Start(command, launch).Wait();
}

Outcome Workspace::Samerun(const Argv& arguments, const Launch& launch) const {
  return RunNatively(Argv{SamerunPath()} + arguments, launch);
}

Outcome Workspace::Run(const Argv& guest, const Argv& flags, const Launch& launch) const {
  return RunNatively(UnderRun(flags) + guest, launch);
}

Outcome Workspace::Record(const Argv& guest, const std::string& recording, const Argv& flags,
                          const Launch& launch) const {
  return RunNatively(UnderRecord(recording, flags) + guest, launch);
}

Outcome Workspace::Replay(const std::string& recording, const Launch& launch) const {
  return Samerun({"replay", recording}, launch);
}

Argv UnderRun(const Argv& flags) { return Argv{SamerunPath(), "run"} + flags + Argv{"--"}; }

Argv UnderRecord(const std::string& recording, const Argv& flags) {
  return Argv{SamerunPath(), "record", "-o", recording} + flags + Argv{"--"};
}

}  // namespace samerun
