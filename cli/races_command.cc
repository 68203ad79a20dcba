#include "cli/races_command.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <optional>

#include "cli/command.h"
#include "cli/races_report.h"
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

int CheckRecording(const Arguments& arguments) {
  if (arguments.json && arguments.sarif) {
    throw UserError(Cause{"--json and --sarif both write to stdout"}, Remedy{"choose one"});
  }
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
  if (store) {
    const Book checked = CheckedBook(arguments.recording, findings);
    store->Merge(checked);
    PlanLanes(arguments.recording, checked, *store);
  }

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

void CheckAfterRecording(int recording, int store, bool quiet) {
  // A replay collects every child of its process, so it needs one that traces no other guest.
  const std::string store_option = fmt::format("--store=/dev/fd/{}", store);
  const std::string recording_path = fmt::format("/dev/fd/{}", recording);
  const pid_t child = fork();
  if (child == 0) {
    for (const int fd : {recording, store}) fcntl(fd, F_SETFD, 0);
    std::signal(SIGTERM, SIG_DFL);
    execl("/proc/self/exe", "samerun", "races", "--sample", quiet ? "--json" : "--summary",
          store_option.c_str(), recording_path.c_str(), nullptr);
    _exit(kOwnFailureStatus);
  }
  // The supervisor has left the terminal, so Ctrl-C does not reach the check.
  constexpr int kQuietMs = 3000;
  const UniqueFd ending(static_cast<int>(syscall(SYS_pidfd_open, child, 0)));
  if (pollfd entry{ending.get(), POLLIN, 0}; ending && !quiet && poll(&entry, 1, kQuietMs) == 0) {
    Say(fmt::format(
        "the recording is complete, and is being checked for races; `kill {}` skips that", child));
  }
  int status = 0;
  if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child || !WIFEXITED(status) ||
      WEXITSTATUS(status) > 1) {
    Say("the recording was not checked for races; try `samerun races REC --store FILE`");
  }
}

}  // namespace samerun
