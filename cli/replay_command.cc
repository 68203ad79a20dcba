#include <sys/resource.h>
#include <sys/wait.h>

#include <memory>

#include "cli/command.h"
#include "schedstore/support/printable.h"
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

void Declare(Command& command) {
  auto options = std::make_shared<ReplayOptions>();
  command.Option("REC", options->recording, "The recording", Command::kRequired);
  command.Action([options] { return Replay(*options); });
}

const CommandRegistration kReplay(30, "replay", "Run a recording again, exactly", Declare);

}  // namespace
}  // namespace samerun
