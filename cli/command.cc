#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <map>

#include "cli/duration.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

struct Entry {
  const char* name;
  const char* help;
  void (*declare)(Command&);
};

std::multimap<int, Entry>& Registry() {
  static std::multimap<int, Entry> registry;
  return registry;
}

}  // namespace

CommandRegistration::CommandRegistration(int rank, const char* name, const char* help,
                                         void (*declare)(Command&)) noexcept {
  Registry().emplace(rank, Entry{name, help, declare});
}

void Command::Option(const std::string& names, std::string& target, const std::string& help,
                     Need need) {
  app_.add_option(names, target, help)->required(need == kRequired);
}

void Command::Option(const std::string& names, std::vector<std::string>& target,
                     const std::string& help, Need need) {
  // CLI11 would split an argument such as "[a,b]" if the option could take extra arguments.
  app_.add_option(names, target, help)
      ->required(need == kRequired)
      ->allow_extra_args(false)
      ->expected(CLI::detail::expected_max_vector_size, -1)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void Command::Option(const std::string& names, std::uint64_t& target, const std::string& help,
                     Need need) {
  app_.add_option(names, target, help)
      ->check(CLI::NonNegativeNumber.description(""))
      ->required(need == kRequired);
}

void Command::Option(const std::string& names, std::chrono::nanoseconds& target,
                     const std::string& help) {
  app_.add_option_function<std::string>(
          names, [&target](const std::string& text) { target = ParseDuration(text); }, help)
      ->type_name("DURATION");
}

void Command::Flag(const std::string& names, bool& target, const std::string& help) {
  app_.add_flag(names, target, help);
}

void Command::GuestCommand(std::vector<std::string>& target) {
  app_.positionals_at_end();
  Option("CMD", target, "The program and its arguments, after --", kRequired);
}

Command Command::Subcommand(const std::string& name, const std::string& help) {
  app_.require_subcommand(1);
  return {*app_.add_subcommand(name, help), chosen_};
}

void Command::Action(std::function<int()> action) {
  app_.callback([&chosen = chosen_, action = std::move(action)] { chosen = action; });
}

int RunCommandLine(int argc, char** argv) {
  try {
    CLI::App app("Runs unmodified Linux programs deterministically.", "samerun");
    app.set_version_flag("--version", "samerun " SAMERUN_VERSION);
    std::function<int()> chosen;
    Command root(app, chosen);
    for (const auto& [rank, entry] : Registry()) {
      Command command = root.Subcommand(entry.name, entry.help);
      entry.declare(command);
    }
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app.exit(error);
      throw UserError(Cause{error.what()}, Remedy{"run with --help for the usage"});
    }
    return chosen();
  } catch (const UserError& error) {
    Say(error.what());
    return error.exit_status();
  } catch (const std::exception& error) {
    Say(error.what());
    return kOwnFailureStatus;
  }
}

}  // namespace samerun
