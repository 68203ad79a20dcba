// Finds what would keep samerun from running a program.
#pragma once

#include <string>
#include <vector>

namespace samerun {

struct Finding {
  enum Level { kFine, kNote, kBlocker };
  Level level = kFine;
  std::string what;
  std::string fix{};
};

// Tries everything that `run` needs, each in a child process, since a filter may answer by killing.
std::vector<Finding> ExamineMachine();

struct UnitFile {
  std::string name;
  std::string text;
};

// Reads a systemd service and then its drop-ins, in the order given.
std::vector<Finding> ExamineUnit(const std::vector<UnitFile>& files);

}  // namespace samerun
