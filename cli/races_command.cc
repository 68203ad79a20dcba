#include "cli/races_command.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <memory>
#include <optional>

#include "cli/command.h"
#include "cli/races_report.h"
#include "cli/sarif.h"
#include "cli/text_file.h"
#include "schedstore/store.h"
#include "schedstore/support/error.h"
#include "schedstore/support/unique_fd.h"
#include "supervisor/lanes/costing.h"
#include "supervisor/races/suppressions.h"

namespace samerun {
namespace {

constexpr std::size_t kLargestSuppressions = 1 << 20;

struct Arguments {
  std::string recording, store, suppressions;
  bool json = false, sarif = false, summary = false, sample = false;
};

// The races and the plan that orders them go in together, or not at all.
void AddToStore(const std::string& recording, const Findings& findings, Store& store) {
  Book checked = CheckedBook(recording, findings);
  checked.lane_plan = PlanLanes(recording, checked, store);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);  // A write that is cut short would leave a journal.
  store.Merge(checked);
  sigprocmask(SIG_SETMASK, &before, nullptr);
}

// Returns when the check has ended, or has been told to.
void AwaitCheck(pid_t check, const InterruptWatch& interrupt, bool quiet) {
  constexpr int kQuietMs = 3000;
  const UniqueFd ending(static_cast<int>(syscall(SYS_pidfd_open, check, 0)));
  if (!ending) return;
  std::array<pollfd, 2> events{{{ending.get(), POLLIN, 0}, {interrupt.fd(), POLLIN, 0}}};
  if (poll(events.data(), events.size(), kQuietMs) <= 0) {
    if (!quiet) Say("the recording is complete, and is being checked for races; Ctrl-C skips that");
    TEMP_FAILURE_RETRY(poll(events.data(), events.size(), -1));
  }
  if (events[0].revents == 0) kill(check, SIGTERM);
}

int CheckRecording(const Arguments& arguments) {
  RequireOneFormat(arguments.json, arguments.sarif);
  Suppressions suppressions;
  if (!arguments.suppressions.empty()) {
    suppressions = {ReadTextFile(arguments.suppressions, kLargestSuppressions),
                    arguments.suppressions};
  }
  std::signal(SIGXFSZ, SIG_IGN);
  std::optional<Store> store;
  if (!arguments.store.empty()) store.emplace(arguments.store, Store::Access::kReadWrite);
  const Findings findings =
      CheckForRaces(arguments.recording, arguments.sample ? Windows::kSamples : Windows::kAll,
                    /*predict=*/store.has_value());
  // A race that is not reported must still be ordered.
  if (store) AddToStore(arguments.recording, findings, *store);

  RaceListing listing;
  for (const RaceReport& race : findings.races) {
    if (race.in_runtime) continue;
    if (suppressions.Cover(race)) {
      ++listing.suppressed;
    } else {
      (race.hand_off ? listing.hand_offs : listing.races).push_back(race);
    }
  }
  if (arguments.summary) {
    Say(RaceSummary(listing) + (listing.races.empty() ? "" : "; `samerun races` shows them"));
  } else {
    fmt::print("{}", (arguments.json    ? RacesAsJson
                      : arguments.sarif ? RacesAsSarif
                                        : RacesAsText)(listing));
  }
  return listing.races.empty() ? 0 : 1;
}

void Declare(Command& command) {
  const auto arguments = std::make_shared<Arguments>();
  command.Option("REC", arguments->recording, "The recording", Command::kRequired);
  command.Option("--store", arguments->store,
                 "Add the races to this store, so that runs order them");
  command.Option("--suppressions", arguments->suppressions,
                 "A file of race:PATTERN lines, for races that need no report");
  command.Flag("--sample", arguments->sample,
               "For a server, check only a few windows of each path");
  command.Flag("--json", arguments->json, "Print JSON");
  command.Flag("--sarif", arguments->sarif, "Print SARIF 2.1.0");
  command.Flag("--summary", arguments->summary, "Print only the counts, to stderr");
  command.Action([arguments] { return CheckRecording(*arguments); });
}

const CommandRegistration kRaces(45, "races", "Find the data races in a recording", Declare);

}  // namespace

void CheckAfterRecording(int recording, int store, const InterruptWatch& interrupt, bool quiet) {
  // A replay collects every child of its process, so it needs one that traces no other guest.
  const std::string store_option = fmt::format("--store=/dev/fd/{}", store);
  const std::string recording_path = fmt::format("/dev/fd/{}", recording);
  interrupt.Arm();
  // The supervisor ignores SIGTERM, and so would a check that is told to end before it has begun.
  sigset_t termination;
  sigemptyset(&termination);
  sigaddset(&termination, SIGTERM);
  sigprocmask(SIG_BLOCK, &termination, nullptr);
  const pid_t child = fork();
  if (child == 0) {
    for (const int fd : {recording, store}) fcntl(fd, F_SETFD, 0);
    std::signal(SIGTERM, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &termination, nullptr);
    execl("/proc/self/exe", "samerun", "races", "--sample", quiet ? "--json" : "--summary",
          store_option.c_str(), recording_path.c_str(), nullptr);
    _exit(kOwnFailureStatus);
  }
  if (child > 0) AwaitCheck(child, interrupt, quiet);
  int status = 0;
  if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child || !WIFEXITED(status) ||
      WEXITSTATUS(status) > 1) {
    Say("the recording was not checked for races; try `samerun races REC --store FILE`");
  }
}

}  // namespace samerun
