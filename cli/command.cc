#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <map>

#include "cli/duration.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"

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

// "--output" for "-o,--output".
std::string LongName(const std::string& names) { return names.substr(names.rfind(',') + 1); }

// CLI11 would read 010 as octal, and clamp what is too large.
std::uint64_t ParseNumber(const std::string& names, const std::string& text) {
  std::uint64_t number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  if (error == std::errc{} && rest == end) return number;
  throw UserError(Cause{LongName(names) + " cannot be '" + Printable(text) + "'"},
                  Remedy{error == std::errc::result_out_of_range
                             ? "give a smaller number"
                             : "give a whole number, from 0 up, in decimal digits"});
}

// A word that was not understood comes first, since it is often why something else is missing.
UserError UsageError(const CLI::App& root, const CLI::ParseError& error) {
  const CLI::App* app = &root;
  std::string command = root.get_name();
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    command += " " + app->get_name();
  }
  std::vector<std::string> strays = root.remaining(/*recurse=*/true);
  std::erase(strays, "--");
  const std::string cause =
      strays.empty() ? Printable(error.what())
                     : "`" + command + "` does not take '" + Printable(strays.front()) + "'";
  std::string choices;
  for (const CLI::App* choice : app->get_subcommands([](const CLI::App*) { return true; })) {
    choices += (choices.empty() ? "choose " : "") + choice->get_name() + ", ";
  }
  return {Cause{cause},
          Remedy{choices + (choices.empty() ? "" : "or ") + "see `" + command + " --help`"}};
}

int ParseAndRun(int argc, char** argv) {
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
    throw UsageError(app, error);
  }
  return chosen();
}

}  // namespace

CommandRegistration::CommandRegistration(int rank, const char* name, const char* help,
                                         void (*declare)(Command&)) noexcept {
  Registry().emplace(rank, Entry{name, help, declare});
}

void Command::Option(const std::string& names, std::string& target, const std::string& help,
                     Need need) {
  // An empty target means that the option was not given, so `-o "$UNSET"` would be ignored.
  const auto take = [names, &target](const std::string& text) {
    if (text.empty()) throw UserError(Cause{LongName(names) + " is empty"}, Remedy{"give a value"});
    target = text;
  };
  app_.add_option_function<std::string>(names, take, help)->required(need == kRequired);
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
  app_.add_option_function<std::string>(
          names, [names, &target](const std::string& text) { target = ParseNumber(names, text); },
          help)
      ->type_name("NUMBER")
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
    const int status = ParseAndRun(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw UserError(Cause{"cannot write to stdout: " + ErrnoText()},
                      Remedy{"make room, or send the output elsewhere"});
    }
    return status;
  } catch (const UserError& error) {
    Say(error.what());
    return error.exit_status();
  } catch (const std::exception& error) {
    Say(error.what());
    return kOwnFailureStatus;
  }
}

}  // namespace samerun
