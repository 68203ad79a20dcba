#include <csignal>
#include <filesystem>
#include <memory>

#include "cli/command.h"
#include "schedstore/recording.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/control/channel.h"
#include "supervisor/flight/origin.h"

namespace samerun {
namespace {

namespace fs = std::filesystem;

struct Arguments {
  std::uint64_t pid = 0;
  std::string output;
  bool overwrite = false;
};

// The file appears whole or not at all.
int Save(const Arguments& arguments) {
  const std::string& path = arguments.output;
  const fs::file_status target = fs::symlink_status(path);
  if (fs::exists(target) && !(arguments.overwrite && fs::is_regular_file(target))) {
    throw UserError(Cause{Printable(path) + " already exists"},
                    Remedy{"choose another name, or pass --force to replace a regular file"});
  }
  const ControlClient supervisor(arguments.pid);
  const Packet held = supervisor.Ask(kAskHold);
  const std::string source = "/proc/self/fd/" + std::to_string(held.file.get());
  if (std::error_code absent; fs::equivalent(path, source, absent)) {
    throw UserError(Cause{Printable(path) + " is the file that is being recorded to"},
                    Remedy{"choose another name"});
  }
  signal(SIGXFSZ, SIG_IGN);
  const std::string partial = path + "." + std::to_string(getpid()) + ".partial";
  RecordingWriter copy(partial, /*overwrite=*/false);
  try {
    RecordingReader recording(source, RecordingReader::Writer::kPaused);
    CopyRecording(recording, copy);
    supervisor.Ask(kAskRelease);
    copy.Finish();
    fs::rename(partial, path);
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
  return 0;
}

void Declare(Command& command) {
  auto arguments = std::make_shared<Arguments>();
  command.Option("PID", arguments->pid, "Any process of the guest", Command::kRequired);
  command.Option("-o,--output", arguments->output, "The recording to write", Command::kRequired);
  command.Flag("-f,--force", arguments->overwrite, "Overwrite the recording if it exists");
  command.Action([arguments] { return Save(*arguments); });
}

const CommandRegistration kSave(94, "save", "Copy the recording of a guest that goes on running",
                                Declare);

}  // namespace
}  // namespace samerun
