// How a command declares its options. Only command.cc sees CLI11, which is slow to compile.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace samerun {

class Command {
 public:
  Command(CLI::App& app, std::function<int()>& chosen) : app_(app), chosen_(chosen) {}

  enum Need { kOptional, kRequired };

  // `names` as in CLI11: "-o,--output", or a bare word for a positional argument. The targets must
  // outlive parsing: keep them in a shared_ptr that the action captures.
  void Option(const std::string& names, std::string& target, const std::string& help,
              Need need = kOptional);
  void Option(const std::string& names, std::vector<std::string>& target, const std::string& help,
              Need need = kOptional);
  void Option(const std::string& names, std::uint64_t& target, const std::string& help,
              Need need = kOptional);
  void Option(const std::string& names, std::chrono::nanoseconds& target, const std::string& help);
  void Flag(const std::string& names, bool& target, const std::string& help);
  // The guest's command line: everything from `--` or from the first positional argument on.
  void GuestCommand(std::vector<std::string>& target);

  Command Subcommand(const std::string& name, const std::string& help);
  // What runs if this command is chosen. It returns the exit status, or throws UserError.
  void Action(std::function<int()> action);

 private:
  CLI::App& app_;
  std::function<int()>& chosen_;
};

// Define one at namespace scope to add a command. Help lists commands by `rank`.
struct CommandRegistration {
  CommandRegistration(int rank, const char* name, const char* help,
                      void (*declare)(Command&)) noexcept;
};

int RunCommandLine(int argc, char** argv);

}  // namespace samerun
