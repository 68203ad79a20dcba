// samerun guard: lists the guards of a store or of a running guest, and changes them.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/command.h"
#include "cli/json_output.h"
#include "cli/site_names.h"
#include "cli/stored_books.h"
#include "schedstore/book_codec.h"
#include "schedstore/store.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/control/channel.h"

namespace samerun {
namespace {

struct Arguments {
  std::uint64_t pid = 0;
  std::string store;
  std::vector<std::string> ids;
  bool all = false, json = false;
};

std::string IdOf(const Guard& guard) {
  return fmt::format("{:016x}", Mix(KeyOf({guard.first}), KeyOf({guard.second})));
}

Book Ask(std::uint64_t pid, const std::string& question) {
  return DecodeBook(ControlClient(pid).Ask(question).text);
}

// Those of the guest or of the store, whichever is named.
std::vector<Book> NamedBooks(const Arguments& arguments) {
  if ((arguments.pid != 0) != arguments.store.empty()) {
    throw UserError(Cause{"it is not clear whose guards are meant"},
                    Remedy{"pass either --pid PID or --store FILE"});
  }
  if (arguments.pid == 0) return ReadBooks(arguments.store);
  return {Ask(arguments.pid, std::string(kAskGuards))};
}

// Leaves the books only the guards that `prefixes` name, unless there are none.
void Select(std::vector<Book>& books, const std::vector<std::string>& prefixes) {
  if (prefixes.empty()) return;
  std::set<std::string> known;
  for (const Book& book : books) {
    for (const Guard& guard : book.guards) known.insert(IdOf(guard));
  }
  const std::set<std::string> chosen = ExpandIds(prefixes, known, "guards", "samerun guard list");
  for (Book& book : books) {
    std::erase_if(book.guards, [&](const Guard& guard) { return !chosen.contains(IdOf(guard)); });
  }
}

// Returns the guards that the guest took, once the change is in force.
std::vector<Guard> Change(std::uint64_t pid, const std::vector<Guard>& guards, bool add) {
  constexpr auto kPatience = std::chrono::seconds(30);
  Book asked;
  asked.guards = guards;
  std::vector<Guard> posted =
      Ask(pid, std::string(add ? kAskAddGuards : kAskDropGuards) + EncodeBook(asked)).guards;
  // Each question waits for the supervisor's next look.
  for (const auto end = std::chrono::steady_clock::now() + kPatience;
       std::chrono::steady_clock::now() < end;) {
    const std::vector<Guard> now = Ask(pid, std::string(kAskGuards)).guards;
    const auto done = [&](const Guard& guard) {
      return (std::ranges::count(now, guard) != 0) == add;
    };
    if (std::ranges::all_of(posted, done)) return posted;
  }
  throw UserError(Cause{"the guest has not made the change yet, but will when it next takes input"},
                  Remedy{"check that it is not stopped, and look with `samerun guard list`"});
}

int List(const Arguments& arguments) {
  Json guards = Json::array();
  std::string text;
  for (const Book& book : NamedBooks(arguments)) {
    SiteNames names(book);
    for (const Guard& guard : book.guards) {
      const std::vector calls{names.FrameOf(guard.first, true), names.FrameOf(guard.second, true)};
      guards.push_back({{"id", IdOf(guard)}, {"locks", ToJson(calls)}});
      text += fmt::format("{}  from {}\n{:18}to {}\n", IdOf(guard),
                          Printable(FormatFrame(calls[0])), "", Printable(FormatFrame(calls[1])));
    }
  }
  if (text.empty()) text = "there are no guards\n";
  fmt::print("{}", arguments.json ? Dump({{"guards", std::move(guards)}}) : text);
  return 0;
}

int Add(const Arguments& arguments) {
  std::vector<Book> books = ReadBooks(arguments.store);
  Select(books, arguments.ids);
  std::set<Guard> added;
  for (const Book& book : books) {
    for (const Guard& guard : Change(arguments.pid, book.guards, true)) added.insert(guard);
  }
  if (added.empty()) {
    throw UserError(
        Cause{Printable(arguments.store) + " has no such guard for the code that the guest runs"},
        Remedy{"run `samerun infer --store` on a recording of this build"});
  }
  fmt::print("guards added: {}\n", added.size());
  return 0;
}

int Remove(const Arguments& arguments) {
  if (arguments.all != arguments.ids.empty()) {
    throw UserError(Cause{"it is not clear which guards are meant"},
                    Remedy{"give either their ids or --all"});
  }
  std::vector<Book> books = NamedBooks(arguments);
  Select(books, arguments.ids);
  std::vector<Guard> guards;
  for (const Book& book : books)
    guards.insert(guards.end(), book.guards.begin(), book.guards.end());
  if (arguments.pid != 0) {
    Change(arguments.pid, guards, false);
  } else {
    std::signal(SIGXFSZ, SIG_IGN);
    Store(arguments.store, Store::Access::kReadWrite).DropGuards(guards);
  }
  fmt::print("guards removed: {}\n", guards.size());
  return 0;
}

void Declare(Command& guard) {
  const auto arguments = std::make_shared<Arguments>();
  const auto declare = [&](const char* name, const char* help, int (*action)(const Arguments&)) {
    Command command = guard.Subcommand(name, help);
    const Command::Need need = action == Add ? Command::kRequired : Command::kOptional;
    command.Option("--pid", arguments->pid, "Any process of a running guest", need);
    command.Option("--store", arguments->store, "A store's file", need);
    if (action != List)
      command.Option("ID", arguments->ids, "Guard ids, or unique prefixes of them");
    command.Action([arguments, action] { return action(*arguments); });
    return command;
  };
  declare("list", "List the guards of a guest or a store", List)
      .Flag("--json", arguments->json, "Print JSON");
  declare("add", "Put a store's guards in force in a running guest", Add);
  declare("remove", "Take guards from a guest or a store", Remove)
      .Flag("--all", arguments->all, "Every guard");
}

const CommandRegistration kGuard(52, "guard", "List guards, and add or remove them as a guest runs",
                                 Declare);

}  // namespace
}  // namespace samerun
