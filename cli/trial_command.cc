#include <memory>

#include "cli/command.h"
#include "cli/trial/trial.h"

namespace samerun {
namespace {

void Declare(Command& command) {
  const auto options = std::make_shared<trial::TrialOptions>();
  command.Option("SPEC", options->spec, "The trial file, in TOML", Command::kRequired);
  command.Option("-o,--output", options->folder,
                 "The folder for results; a trial that was begun there resumes (default: "
                 "NAME-trial for NAME.toml)");
  command.Option("--merge", options->merge,
                 "Run nothing, and add this folder's results to the report; may be repeated");
  command.Flag("--json", options->json, "Print the results as JSON");
  command.Action([options] { return trial::RunTrial(*options); });
}

const CommandRegistration kTrial(70, "trial",
                                 "Compare how often a program fails natively and under samerun",
                                 Declare);

}  // namespace
}  // namespace samerun
