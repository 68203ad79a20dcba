#include <filesystem>
#include <memory>

#include "cli/command.h"
#include "cli/output_file.h"
#include "schedstore/recording.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/control/channel.h"
#include "supervisor/flight/origin.h"

namespace samerun {
namespace {

struct Arguments {
  std::uint64_t pid = 0;
  std::string output;
  bool overwrite = false;
};

void CopyLive(const Arguments& arguments, const std::string& destination) {
  const ControlClient supervisor(arguments.pid);
  const Packet held = supervisor.Ask(kAskHold);
  const std::string source = "/proc/self/fd/" + std::to_string(held.file.get());
  if (std::error_code absent; std::filesystem::equivalent(arguments.output, source, absent)) {
    throw UserError(Cause{Printable(arguments.output) + " is the file that is being recorded to"},
                    Remedy{"choose another name"});
  }
  RecordingWriter copy(destination, /*overwrite=*/false);
  RecordingReader recording(source, RecordingReader::Writer::kPaused);
  CopyRecording(recording, copy);
  supervisor.Ask(kAskRelease);
  copy.Finish();
}

int Save(const Arguments& arguments) {
  CreateWhole(arguments.output, arguments.overwrite,
              [&arguments](const std::string& partial) { CopyLive(arguments, partial); });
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
