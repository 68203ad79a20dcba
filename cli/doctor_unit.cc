#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <sstream>

#include "cli/doctor.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

struct Assignment {
  std::string place;  // "file:line"
  std::string value;
};
// For each key of [Service], its assignments since the last empty one, which resets it.
using Settings = std::map<std::string, std::vector<Assignment>>;

std::string Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

std::vector<std::string> Words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

void ReadSettings(const UnitFile& file, Settings& settings) {
  std::string_view text = file.text;
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::istringstream lines(std::string(text) + "\n\n");
  std::string section;
  std::string joined;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    line = Trim(line);
    if (line.starts_with('#') || line.starts_with(';')) continue;
    joined += line;
    if (joined.ends_with('\\')) {
      joined.back() = ' ';
      continue;
    }
    const std::size_t equals = joined.find('=');
    if (joined.starts_with('[')) {
      section = joined;
    } else if (section == "[Service]" && equals != std::string::npos) {
      std::vector<Assignment>& all = settings[Trim(joined.substr(0, equals))];
      all.push_back({fmt::format("{}:{}", file.name, number), Trim(joined.substr(equals + 1))});
      if (all.back().value.empty()) all.clear();
    }
    joined.clear();
  }
}

bool IsOn(const std::vector<Assignment>& all) {
  constexpr std::array kTrue{"1", "yes", "y", "true", "t", "on"};
  return !all.empty() && std::ranges::any_of(kTrue, [&all](const char* word) {
    return strcasecmp(word, all.back().value.c_str()) == 0;
  });
}

// Whether SystemCallFilter allows a call that goes by any of `names`. The first assignment decides
// what becomes of calls that none names; after that, the last to name a call wins.
bool Allows(const std::vector<Assignment>& filter, const std::vector<std::string>& names) {
  bool allowed = filter.empty() || filter[0].value.starts_with('~');
  for (const Assignment& assignment : filter) {
    const bool denies = assignment.value.starts_with('~');
    for (const std::string& word : Words(assignment.value.substr(denies ? 1 : 0))) {
      const std::string name = word.substr(0, word.find(':'));
      if (name == "@known" || std::ranges::count(names, name) != 0) allowed = !denies;
    }
  }
  return allowed;
}

std::vector<std::string> DeniedCalls(const std::vector<Assignment>& filter) {
  // Each call, then the groups that hold it.
  constexpr std::array kNeeded{"ptrace @debug",
                               "seccomp @sandbox",
                               "personality @system-service",
                               "prctl @process @system-service",
                               "memfd_create @ipc @system-service",
                               "pkey_alloc @pkey",
                               "pkey_free @pkey",
                               "pkey_mprotect @pkey"};
  std::vector<std::string> denied;
  for (const char* const row : kNeeded) {
    const std::vector<std::string> names = Words(row);
    if (!Allows(filter, names)) denied.push_back(names[0]);
  }
  return denied;
}

// Whether a list of paths holds `program` or a folder above it.
bool Covers(const std::vector<Assignment>& all, const std::string& program) {
  for (const Assignment& assignment : all) {
    for (std::string path : Words(assignment.value)) {
      path.erase(0, path.find_first_not_of("-+"));
      if ((program + "/").starts_with(path.ends_with('/') ? path : path + "/")) return true;
    }
  }
  return false;
}

// Where the unit will find samerun: the path in ExecStart, or else the package's.
std::string SamerunPath(const std::vector<Assignment>& commands) {
  for (const Assignment& command : commands) {
    for (const std::string& word : Words(command.value)) {
      if (word.starts_with('/') && word.ends_with("/samerun")) return word;
    }
  }
  return "/usr/bin/samerun";
}

}  // namespace

std::vector<Finding> ExamineUnit(const std::vector<UnitFile>& files) {
  Settings settings;
  for (const UnitFile& file : files) ReadSettings(file, settings);
  if (settings.empty()) {
    throw UserError(Cause{files.at(0).name + " has no settings in a [Service] section"},
                    Remedy{"name a systemd service file, then its drop-ins"});
  }
  std::vector<Finding> findings;
  const auto add = [&](Finding::Level level, const std::string& key, const std::string& what,
                       const std::string& fix) {
    findings.push_back(
        {level, fmt::format("{}: {} {}", settings[key].back().place, key, what), fix});
  };
  if (const auto denied = DeniedCalls(settings["SystemCallFilter"]); !denied.empty()) {
    add(Finding::kBlocker, "SystemCallFilter", fmt::format("denies {}", fmt::join(denied, ", ")),
        fmt::format("add SystemCallFilter={}", fmt::join(denied, " ")));
  }
  if (IsOn(settings["LockPersonality"])) {
    add(Finding::kBlocker, "LockPersonality", "keeps address randomization on",
        "set LockPersonality=no");
  }
  const std::string samerun = SamerunPath(settings["ExecStart"]);
  if (Covers(settings["NoExecPaths"], samerun) && !Covers(settings["ExecPaths"], samerun)) {
    add(Finding::kBlocker, "NoExecPaths", "forbids running " + samerun, "add ExecPaths=" + samerun);
  }
  if (IsOn(settings["MemoryDenyWriteExecute"])) {
    add(Finding::kNote, "MemoryDenyWriteExecute", "is on",
        "none needed: samerun writes code through /proc/PID/mem");
  }
  const std::vector<Assignment>& protection = settings["ProtectSystem"];
  if (!protection.empty() && protection.back().value == "strict" &&
      settings["StateDirectory"].empty()) {
    add(settings["ReadWritePaths"].empty() ? Finding::kBlocker : Finding::kNote, "ProtectSystem",
        "leaves the default store read-only",
        "add StateDirectory=samerun/NAME, and pass --store %S/samerun/NAME/store.db");
  }
  if (findings.empty()) findings.push_back({Finding::kFine, files[0].name});
  return findings;
}

}  // namespace samerun
