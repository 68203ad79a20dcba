#include <fcntl.h>
#include <sys/sendfile.h>

#include <csignal>
#include <filesystem>
#include <memory>

#include "cli/command.h"
#include "schedstore/recording.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/control/channel.h"

namespace samerun {
namespace {

namespace fs = std::filesystem;

struct Arguments {
  std::uint64_t pid = 0;
  std::string output;
  bool overwrite = false;
};

[[noreturn]] void FailToWrite(const std::string& path) {
  const std::string reason = ErrnoText();
  throw UserError(Cause{"cannot write " + Printable(path) + ": " + reason},
                  Remedy{"choose a folder that you can write to, and that has room"});
}

void Copy(const ControlClient& supervisor, const UniqueFd& file, const std::string& path) {
  const Packet held = supervisor.Ask(kAskHold);
  if (std::error_code absent;
      fs::equivalent(path, "/proc/self/fd/" + std::to_string(held.file.get()), absent)) {
    throw UserError(Cause{Printable(path) + " is the file that is being recorded to"},
                    Remedy{"choose another name"});
  }
  const off_t size = std::stol(held.text);
  for (off_t done = 0; done < size;) {
    if (sendfile(file.get(), held.file.get(), &done, size - done) <= 0) FailToWrite(path);
  }
  supervisor.Ask(kAskRelease);
}

// The file appears whole or not at all.
int Save(const Arguments& arguments) {
  const std::string& path = arguments.output;
  const fs::file_status target = fs::symlink_status(path);
  if (fs::exists(target) && !(arguments.overwrite && fs::is_regular_file(target))) {
    throw UserError(Cause{Printable(path) + " already exists"},
                    Remedy{"choose another name, or pass --force to replace a regular file"});
  }
  const ControlClient supervisor(arguments.pid);
  signal(SIGXFSZ, SIG_IGN);
  std::string partial = path + ".XXXXXX";
  const UniqueFd file(mkostemp(partial.data(), O_CLOEXEC));
  if (!file) FailToWrite(path);
  try {
    Copy(supervisor, file, path);
    if (fsync(file.get()) != 0) FailToWrite(path);
    RecordingReader(partial).Verify();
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
