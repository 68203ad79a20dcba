#include <sys/resource.h>
#include <sys/wait.h>

#include <memory>

#include "cli/command.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/gdb/debug.h"
#include "supervisor/replay/replay_session.h"

namespace samerun {
namespace {

// Ends this process the way that the guest's ended.
int ExitAs(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const int number = WTERMSIG(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  if (number <= kMaxSignal && DefaultActionOf(number) <= DefaultAction::kCore) {
    signal(number, SIG_DFL);
    raise(number);
  }
  return 128 + number;
}

int Replay(const ReplayOptions& options) {
  ReplaySession session(options);
  const int status = session.Run();
  const RecordingProgress& progress = session.progress();
  if (!progress.report.kind.empty()) Say(FormatReport(progress.report));
  if (session.was_cut()) {
    Say("the recording was cut here: " + (progress.cut.empty()
                                              ? "the recorder was killed, or its disk was full"
                                              : Printable(progress.cut)));
  }
  return ExitAs(status);
}

constexpr std::uint64_t kNotGiven = UINT64_MAX;

struct Arguments {
  DebugOptions debug;
  bool gdb = false;
  std::vector<std::string> gdb_arguments;
  std::uint64_t port = kNotGiven;
  std::uint64_t window = kNotGiven;
};

int ReplayOrDebug(Arguments arguments) {
  const bool listens = arguments.port != kNotGiven;
  if (arguments.window != kNotGiven) arguments.debug.window = arguments.window;
  if (arguments.gdb && listens) {
    throw UserError(Cause{"--gdb and --gdb-listen were both given"}, Remedy{"choose one"});
  }
  if (!arguments.gdb && !arguments.gdb_arguments.empty()) {
    throw UserError(Cause{"there is an extra argument: " + Printable(arguments.gdb_arguments[0])},
                    Remedy{"give one recording, and add --gdb if the rest is for gdb"});
  }
  if (arguments.gdb) return ExitAs(DebugWithGdb(arguments.debug, arguments.gdb_arguments));
  if (listens && arguments.port > UINT16_MAX) {
    throw UserError(Cause{"there is no port " + std::to_string(arguments.port)},
                    Remedy{"give one from 0 to 65535"});
  }
  if (listens) {
    DebugOnPort(arguments.debug, arguments.port);
    return 0;
  }
  if (arguments.debug.window || !arguments.debug.process.empty()) {
    throw UserError(Cause{"--goto and --process say where to start debugging"},
                    Remedy{"add --gdb or --gdb-listen"});
  }
  return Replay({arguments.debug.recording});
}

void Declare(Command& command) {
  auto arguments = std::make_shared<Arguments>();
  command.Option("REC", arguments->debug.recording, "The recording", Command::kRequired);
  command.Flag("--gdb", arguments->gdb, "Debug it in gdb, forwards and backwards");
  command.Option("--gdb-listen", arguments->port,
                 "Wait for a debugger on this port of 127.0.0.1; 0 for any free one");
  command.Option("--process", arguments->debug.process,
                 "Debug the process with this pid or program name, not the first");
  command.Option("--goto", arguments->window, "Start debugging at this window");
  command.Flag("--no-checkpoint-files", arguments->debug.forget,
               "Neither read nor write REC.checkpoints; later sessions are then slower");
  command.Option("GDB-ARGS", arguments->gdb_arguments, "Arguments for gdb, after --");
  command.Action([arguments] { return ReplayOrDebug(*arguments); });
}

const CommandRegistration kReplay(30, "replay", "Run a recording again, exactly", Declare);

}  // namespace
}  // namespace samerun
